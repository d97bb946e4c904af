//! `rowtide.toml`.

mod file;
mod listeners;
mod secrets;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use self::file::File;
pub use self::listeners::{Http, RequireTls, Tds};
use crate::queue::{self, Program};
use crate::sqlserver::Url;
use crate::sync::Request;
use crate::sync::target::Address;
use crate::time::parse_span;
use crate::{Error, Location, Result};

/// The file that is read if none is named.
pub const DEFAULT_PATH: &str = "rowtide.toml";

/// [`DEFAULT_PATH`], if there is such a file.
pub fn default_file() -> Option<PathBuf> {
    Some(PathBuf::from(DEFAULT_PATH)).filter(|path| path.exists())
}

/// What `rowtide init` writes, with `{db}` to be filled in.
pub const TEMPLATE: &str = include_str!("template.toml");

#[derive(Clone, Default, Deserialize)]
#[serde(from = "Layout")]
pub struct Config {
    /// The database whose keys stand at the top of the file. `--db` and `ROWTIDE_DB` override its `db`.
    pub main: Database,
    /// Each `[database.NAME]`.
    pub others: BTreeMap<String, Database>,
    pub http: Http,
    /// The `[programs]` that tasks may run, by name.
    pub programs: BTreeMap<String, CommandLine>,
}

/// One database, and what runs on it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Database {
    /// What `--db` takes.
    pub db: Option<String>,
    /// Each `[sync.NAME]`.
    pub sync: BTreeMap<String, Request>,
    /// Each `[worker.SERVER]`, by its linked server's name.
    pub worker: BTreeMap<String, Worker>,
    pub tds: Option<Tds>,
}

/// Serde cannot both flatten a struct and refuse unknown keys.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Layout {
    db: Option<String>,
    sync: BTreeMap<String, Request>,
    worker: BTreeMap<String, Worker>,
    tds: Option<Tds>,
    database: BTreeMap<String, Database>,
    http: Http,
    programs: BTreeMap<String, CommandLine>,
}

impl From<Layout> for Config {
    fn from(Layout { db, sync, worker, tds, database, http, programs }: Layout) -> Config {
        Config { main: Database { db, sync, worker, tds }, others: database, http, programs }
    }
}

/// A worker's settings, as keys and as flags.
#[derive(Clone, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    /// How many tasks it runs at once [default: 8]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<usize>,
    /// How long it may be silent before its tasks go to other workers [default: 15s]
    #[arg(long, value_name = "SECONDS")]
    pub lease: Option<String>,
    /// How long running tasks may go on after SIGTERM or Ctrl-C [default: 30s]
    #[arg(long, value_name = "SECONDS")]
    pub grace: Option<String>,
    /// How long succeeded and cancelled tasks are kept [default: 7d]
    #[arg(long, value_name = "SECONDS")]
    pub keep: Option<String>,
    /// How long dead tasks are kept [default: 30d]
    #[arg(long, value_name = "SECONDS")]
    pub keep_dead: Option<String>,
}

/// A path, or a path and its arguments.
#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a program is a path, or an array of a path and its arguments")]
pub enum CommandLine {
    Path(String),
    Words(Vec<String>),
}

impl Config {
    /// Fills in `${NAME}` and `${file:PATH}`, and starts relative paths at the file's folder. An error
    /// names its line.
    pub fn read(path: &Path) -> Result<Config> {
        let file = File::read(path)?;
        let mut config: Config = file.parse()?;
        config.main.resolve(&file, &[])?;
        for (name, database) in &mut config.others {
            let keys = ["database", name];
            database.resolve(&file, &keys)?;
            if database.db.is_none() {
                return Err(file.blame(&keys, Error::invalid("it has no db").fix("add db = \"URL or FILE\"")));
            }
        }
        config.http.resolve(&file)?;
        config.programs.values_mut().for_each(|program| program.start_at(file.folder()));
        if config.main.has_workers() || config.others.values().any(Database::has_workers) {
            for (name, program) in &config.programs {
                file.at(&["programs", name], || Program::find(program.words()))?;
            }
        }
        Ok(config)
    }
}

impl Database {
    /// Whether the file says nothing about it.
    pub fn is_empty(&self) -> bool {
        self.db.is_none() && self.sync.is_empty() && self.worker.is_empty() && self.tds.is_none()
    }

    fn has_workers(&self) -> bool {
        !self.worker.is_empty()
    }

    fn resolve(&mut self, file: &File, table: &[&str]) -> Result<()> {
        let fill = |keys: &[&str], address: &mut Option<String>, check: fn(&str) -> Result<()>| {
            let Some(address) = address else { return Ok(()) };
            file.at(&[table, keys].concat(), || {
                *address = secrets::fill_address(address, file.folder())?;
                check(address)
            })
        };
        let is_database = |text: &str| text.parse::<Location>().map(drop);
        let is_source =
            |text: &str| Url::detect(text)?.map_or_else(|| text.parse::<Location>().map(drop), |_| Ok(()));
        fill(&["db"], &mut self.db, is_source)?;
        for (name, request) in &mut self.sync {
            request.name = Some(name.clone());
            fill(&["sync", name, "to"], &mut request.to, |text| text.parse::<Address>().map(drop))?;
            fill(&["sync", name, "state"], &mut request.state, is_database)?;
        }
        for (server, settings) in &self.worker {
            let mut trial = queue::Worker::new(Location::Sqlite(file.folder().into()), server);
            file.at(&[table, &["worker", server]].concat(), || settings.apply(&mut trial))?;
        }
        self.tds.iter_mut().try_for_each(|tds| tds.resolve(file, &[table, &["tds"]].concat()))
    }
}

impl Worker {
    pub fn apply(&self, worker: &mut queue::Worker) -> Result<()> {
        worker.concurrency = self.concurrency.unwrap_or(worker.concurrency);
        for (given, setting) in [
            (&self.lease, &mut worker.lease),
            (&self.grace, &mut worker.grace),
            (&self.keep, &mut worker.keep),
            (&self.keep_dead, &mut worker.keep_dead),
        ] {
            *setting = given.as_deref().map_or(Ok(*setting), parse_span)?;
        }
        worker.validate()
    }
}

impl CommandLine {
    pub fn words(&self) -> &[String] {
        match self {
            CommandLine::Path(path) => std::slice::from_ref(path),
            CommandLine::Words(words) => words,
        }
    }

    /// A bare name stays so, for `PATH`.
    fn start_at(&mut self, folder: &Path) {
        let path = match self {
            CommandLine::Path(path) => Some(path),
            CommandLine::Words(words) => words.first_mut(),
        };
        if let Some(path) = path.filter(|path| path.contains('/')) {
            *path = folder.join(&path).display().to_string();
        }
    }
}
