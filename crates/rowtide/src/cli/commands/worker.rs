use std::path::{Path, PathBuf};

use rowtide::config::{self, CommandLine, Config};
use rowtide::time::parse_span;
use rowtide::{Error, Result, queue};

use crate::cli::{Context, stop_on_signal};

/// Run the tasks of one linked server. Start as many as you like, on any hosts
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "NAME")]
    server: String,
    /// How many tasks it runs at once
    #[arg(long, default_value = "8", value_name = "N")]
    concurrency: usize,
    /// Exit once nothing is left but schedules and tasks for later
    #[arg(long)]
    drain: bool,
    /// The file that names the programs that tasks may run [default: rowtide.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One more program that tasks may run
    #[arg(long = "program", value_name = "NAME=PATH")]
    programs: Vec<String>,
    /// How long it may be silent before its tasks go to other workers [default: 15s]
    #[arg(long, value_name = "SECONDS")]
    lease: Option<String>,
    /// How long running tasks may go on after SIGTERM or Ctrl-C [default: 30s]
    #[arg(long, value_name = "SECONDS")]
    grace: Option<String>,
    /// How long succeeded and cancelled tasks are kept [default: 7d]
    #[arg(long, value_name = "SECONDS")]
    keep: Option<String>,
    /// How long dead tasks are kept [default: 30d]
    #[arg(long, value_name = "SECONDS")]
    keep_dead: Option<String>,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let default = Some(Path::new(config::DEFAULT_PATH)).filter(|path| path.exists());
    let mut config =
        arguments.config.as_deref().or(default).map(Config::read).transpose()?.unwrap_or_default();
    for pair in &arguments.programs {
        let (name, path) = pair.split_once('=').ok_or_else(|| Error::invalid("--program takes NAME=PATH"))?;
        config.programs.insert(name.into(), CommandLine::Path(path.into()));
    }
    let worker = queue::worker(context.location_or(config.db.as_deref())?, arguments.server);
    let mut worker = queue::with_programs(worker, &config)?;
    (worker.concurrency, worker.drains) = (arguments.concurrency, arguments.drain);
    for (given, setting) in [
        (arguments.lease, &mut worker.lease),
        (arguments.grace, &mut worker.grace),
        (arguments.keep, &mut worker.keep),
        (arguments.keep_dead, &mut worker.keep_dead),
    ] {
        *setting = given.map_or(Ok(*setting), |text| parse_span(&text))?;
    }
    worker.run(&stop_on_signal()?)
}
