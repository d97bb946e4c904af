use clap::builder::BoolishValueParser;
use jiff::Unit;
use rowtide::sqlserver::{self, Server};
use rowtide::time::parse_duration;
use rowtide::tracking::{self, Retention, Settings};
use rowtide::{Error, Result, TableName};

use crate::cli::Context;
use crate::cli::output::{printable, say};

/// Track which rows of tables change. It needs no running process
#[derive(clap::Args)]
pub struct Arguments {
    /// Tables, or patterns such as 'sales.*', which also take in tables made later
    #[arg(value_name = "TABLE", required_unless_present_any = ["retention", "auto_cleanup", "consumer_limit"])]
    tables: Vec<String>,
    /// Tables that the patterns leave out
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Also record which columns an update changed
    #[arg(long, value_name = "on|off", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    track_columns: Option<bool>,
    /// How long the database keeps changes, such as 90, 12h or 7d [at first: 2d]
    #[arg(long, value_name = "MINUTES")]
    retention: Option<String>,
    /// Whether running processes remove older changes [at first: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    auto_cleanup: Option<bool>,
    /// How long changes are kept at most, for a sync that has not read them [at first: 14d]
    #[arg(long, value_name = "MINUTES")]
    consumer_limit: Option<String>,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    if let Some(mut server) = context.connect_to_sql_server()? {
        return run_on_server(arguments, &mut server);
    }
    let db = &mut context.connect()?;
    let (settings, outcome) = db.transaction(|db| {
        let settings = arguments.applied_to(tracking::settings(db)?.unwrap_or_default())?;
        tracking::turn_on(db, &settings)?;
        Ok((
            settings,
            tracking::track_all(db, &arguments.tables, &arguments.exclude, arguments.track_columns)?,
        ))
    })?;
    for status in tracking::status(db)? {
        if outcome.tables.iter().any(|table| table.id == status.table.id) {
            let from = status.min_valid_version.map(|version| format!(" from version {version}"));
            let function = status.function.map(|name| format!(" In SQL: SELECT * FROM {name}(version)"));
            let line = format!("{} is tracked{}.", status.table.name, from.unwrap_or_default());
            say!("{}", printable(line + &function.unwrap_or_default()))?;
        }
    }
    note_skipped(&outcome.skipped);
    say!("Changes are kept for {}.", settings.retention)
}

fn run_on_server(arguments: Arguments, server: &mut Server) -> Result<()> {
    if arguments.consumer_limit.is_some() {
        return Err(Error::invalid("SQL Server's cleanup waits for no sync").fix("give a longer --retention"));
    }
    let options = sqlserver::tracking::TrackOptions {
        retention_minutes: minutes(&arguments.retention)?,
        exclude: arguments.exclude,
        track_columns: arguments.track_columns,
        auto_cleanup: arguments.auto_cleanup,
    };
    let outcome = sqlserver::tracking::track(server, &arguments.tables, &options)?;
    outcome.tracked.iter().try_for_each(|name| say!("{} is tracked.", printable(name.to_string())))?;
    note_skipped(&outcome.skipped);
    if !server.allows_snapshots() {
        eprintln!("note: for reads of whole transactions, run {}.", sqlserver::tracking::ALLOW_SNAPSHOTS);
    }
    let minutes = sqlserver::tracking::settings(server)?.map_or(0, |settings| settings.retention_minutes);
    say!("Changes are kept for {}.", Retention::from_minutes(minutes.try_into().unwrap_or(i32::MAX)))
}

fn note_skipped(tables: &[TableName]) {
    for name in tables {
        eprintln!("note: {} has no primary key, so it is not tracked.", printable(name.to_string()));
    }
}

impl Arguments {
    fn applied_to(&self, settings: Settings) -> Result<Settings> {
        Ok(Settings {
            retention: minutes(&self.retention)?.map_or(settings.retention, Retention::from_minutes),
            auto_cleanup: self.auto_cleanup.unwrap_or(settings.auto_cleanup),
            max_wait_minutes: minutes(&self.consumer_limit)?.unwrap_or(settings.max_wait_minutes),
        })
    }
}

fn minutes(text: &Option<String>) -> Result<Option<i32>> {
    let Some(text) = text else { return Ok(None) };
    match i32::try_from(parse_duration(text, Unit::Minute)?) {
        Ok(minutes @ 0..) => Ok(Some(minutes)),
        _ => Err(Error::invalid(format!("'{text}' is out of range"))
            .fix(format!("give up to {} minutes", i32::MAX))),
    }
}
