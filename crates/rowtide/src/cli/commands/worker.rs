use std::path::PathBuf;

use rowtide::config::{self, CommandLine, Config};
use rowtide::{Error, Result, queue};

use crate::cli::{Context, stop_on_signal};

/// Run the tasks of one linked server. Start as many as you like, on any hosts
#[derive(clap::Args)]
pub struct Arguments {
    /// The linked server whose tasks it runs
    #[arg(long, value_name = "NAME")]
    server: String,
    /// Exit once nothing is left but schedules and tasks for later
    #[arg(long)]
    drain: bool,
    /// The file that names the programs that tasks may run [default: rowtide.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One more program that tasks may run
    #[arg(long = "program", value_name = "NAME=PATH")]
    programs: Vec<String>,
    #[command(flatten)]
    settings: config::Worker,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let path = arguments.config.or_else(config::default_file);
    let mut config = path.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    for pair in &arguments.programs {
        let (name, path) = pair.split_once('=').ok_or_else(|| Error::invalid("--program takes NAME=PATH"))?;
        config.programs.insert(name.into(), CommandLine::Path(path.into()));
    }
    let worker = queue::worker(context.location_or(config.main.db.as_deref())?, &arguments.server);
    let mut worker = queue::with_programs(worker, &config)?;
    let configured = config.main.worker.get(&arguments.server);
    configured
        .into_iter()
        .chain([&arguments.settings])
        .try_for_each(|settings| settings.apply(&mut worker))?;
    worker.drains = arguments.drain;
    worker.run(&stop_on_signal()?)
}
