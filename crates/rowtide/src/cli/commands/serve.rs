use std::path::PathBuf;

use rowtide::config::{Config, Tds};
use rowtide::service::{self, Service};
use rowtide::{Result, tsql};

use super::doctor::report;
use crate::cli::output::{ReportFormat, say};
use crate::cli::{Context, DEFAULT_FOLDER, stop_on_signal};

/// Run capture, cleanup, syncs and workers, with the dashboard and the endpoint for SQL Server's clients
///
/// With no configuration file it runs the jobs of --db, and listens for both; naming only one of --tds
/// and --http leaves the other off. With a file, it listens for TDS if that has a `tds` table.
#[derive(clap::Args)]
pub struct Arguments {
    /// What to run; `rowtide init` writes one
    #[arg(long, value_name = "FILE", env = "ROWTIDE_CONFIG")]
    config: Option<PathBuf>,
    /// Try the configuration against its databases, change nothing, and exit
    #[arg(long)]
    check: bool,
    /// Where the dashboard, /metrics and /healthz are: as for --tds, or off [default: 8433]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "8433")]
    http: Option<String>,
    #[command(flatten)]
    tds: Tds,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let (stop, is_check) = (stop_on_signal()?, arguments.check);
    let config = match arguments.file() {
        Some(path) => arguments.over(Config::read(&path)?, context),
        None => arguments.alone(context)?,
    };
    if is_check {
        return report(&service::check(&config)?, ReportFormat::Text);
    }
    let service = Service::start(&config)?;
    service.announcements.iter().try_for_each(|line| say!("{line}"))?;
    service.run_until(&stop);
    Ok(())
}

impl Arguments {
    fn file(&self) -> Option<PathBuf> {
        self.config.clone().or_else(rowtide::config::default_file)
    }

    fn over(self, mut config: Config, context: &Context) -> Config {
        let main = &mut config.main;
        if !main.is_empty() || config.others.is_empty() {
            main.db = context.db.clone().or(main.db.take());
        }
        if self.tds.listen.is_some() || main.tds.is_some() {
            main.tds = Some(self.tds.or(main.tds.take().unwrap_or_default()));
        }
        config.http.listen = self.http.or(config.http.listen);
        config
    }

    fn alone(mut self, context: &Context) -> Result<Config> {
        // With only one database to serve, a mistake in its URL is likelier than an outage.
        if let tsql::Backend::Database(location) = context.location_or(Some(DEFAULT_FOLDER))?.into() {
            location.connect()?;
        }
        let mut config = Config::default();
        config.main.db = Some(DEFAULT_FOLDER.into());
        match (&self.tds.listen, self.http.as_deref()) {
            (None, None | Some("off")) => config.main.tds = Some(Tds::default()),
            (Some(_), None) => self.http = Some("off".into()),
            _ => {}
        }
        Ok(self.over(config, context))
    }
}
