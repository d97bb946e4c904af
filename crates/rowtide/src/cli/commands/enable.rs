use rowtide::capture::{self, EnableOptions, Instance, OnTruncate};
use rowtide::catalog::{parse_identifier, parse_identifiers};
use rowtide::sqlserver::{Server, cdc};
use rowtide::{Connection, Engine, Error, Result};

use crate::cli::Context;
use crate::cli::output::{printable, say};

/// Start capturing tables
#[derive(clap::Args)]
pub struct Arguments {
    /// Tables, or patterns such as 'sales.*', which also take in later tables
    #[arg(value_name = "TABLE", required = true)]
    tables: Vec<String>,
    /// A table or pattern that the patterns leave out
    #[arg(long, value_name = "TABLE")]
    exclude: Vec<String>,
    /// The capture instance's name [default: SCHEMA_TABLE]; a new name gives the table another instance
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// Capture only these columns, and none that is added later
    #[arg(long, value_name = "A,B")]
    columns: Option<String>,
    /// The unique index that identifies rows, in place of the primary key
    #[arg(long)]
    index: Option<String>,
    /// A role that readers must also belong to
    #[arg(long)]
    role: Option<String>,
    /// Where the change table is stored: a tablespace, or in SQL Server a filegroup
    #[arg(long)]
    tablespace: Option<String>,
    /// Store a TRUNCATE as deletes, as a gap, or make it fail [default: record]
    #[arg(long, value_name = "record|gap|refuse")]
    on_truncate: Option<OnTruncate>,
    /// Check everything, and make nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    if let Some(mut server) = context.connect_to_sql_server()? {
        return run_on_server(arguments, &mut server);
    }
    let mut db = context.connect()?;
    let engine = db.engine();
    let name = |typed: Option<String>| typed.map(|text| parse_identifier(engine, &text)).transpose();
    let options = EnableOptions {
        instance: arguments.instance.map(|name| name.trim().into()),
        columns: arguments.columns.map(|text| parse_identifiers(engine, &text)).transpose()?,
        index: name(arguments.index)?,
        role: name(arguments.role)?,
        tablespace: name(arguments.tablespace)?,
        on_truncate: arguments.on_truncate,
        exclude: arguments.exclude,
        dry_run: arguments.dry_run,
        ..EnableOptions::default()
    };
    let enabled = capture::enable(&mut db, &arguments.tables, &options)?;
    let verb = if options.dry_run { "Would capture" } else { "Capturing" };
    let lines = enabled.created.iter().map(|instance| describe(verb, engine, instance));
    let lines =
        lines.chain(enabled.unchanged.iter().map(|instance| describe("Already capturing", engine, instance)));
    lines.chain(enabled.notices).try_for_each(|line| say!("{}", printable(line)))?;
    if !enabled.created.is_empty() || enabled.unchanged.is_empty() {
        say!("{}", what_is_kept(&mut db)?)?;
    }
    Ok(())
}

fn run_on_server(arguments: Arguments, server: &mut Server) -> Result<()> {
    if arguments.on_truncate.is_some_and(|choice| choice != OnTruncate::Refuse) {
        return Err(
            Error::invalid("SQL Server refuses to truncate a captured table").fix("leave out --on-truncate")
        );
    }
    // T-SQL reads a name as SQLite does.
    let name = |typed: Option<String>| typed.map(|text| parse_identifier(Engine::Sqlite, &text)).transpose();
    let options = cdc::EnableOptions {
        instance: arguments.instance.map(|name| name.trim().into()),
        columns: arguments.columns.map(|text| parse_identifiers(Engine::Sqlite, &text)).transpose()?,
        index: name(arguments.index)?,
        role: name(arguments.role)?,
        filegroup: name(arguments.tablespace)?,
        exclude: arguments.exclude,
        dry_run: arguments.dry_run,
    };
    let enabled = cdc::enable(server, &arguments.tables, &options)?;
    let verb = if options.dry_run { "Would capture" } else { "Capturing" };
    for (verb, tables) in [(verb, &enabled.created), ("Already capturing", &enabled.unchanged)] {
        for (table, instance) in tables {
            say!("{}", printable(format!("{verb} {table} as {instance}, into cdc.{instance}_CT.")))?;
        }
    }
    enabled.notices.iter().try_for_each(|notice| say!("{}", printable(notice)))?;
    say!(
        "SQL Server keeps its log until the Agent's capture job has read it. A table made later needs its own enabling."
    )
}

fn describe(verb: &str, engine: Engine, instance: &Instance) -> String {
    let keyless = if instance.supports_net_changes() { "" } else { " It has no key, so no net changes." };
    format!(
        "{verb} {} as {}, into {}.{keyless}",
        instance.source,
        instance.name,
        instance.change_table(engine).replace('"', "")
    )
}

fn what_is_kept(db: &mut Connection) -> Result<String> {
    if db.engine() == Engine::Sqlite {
        let is_wal = db.query_one::<String>("PRAGMA journal_mode", &[])? == "wal";
        let advice = if is_wal {
            ""
        } else {
            "\nWith PRAGMA journal_mode = WAL, its reads would not hold up your writes."
        };
        return Ok(format!(
            "Changes wait in the file until `rowtide capture` or `rowtide changes` runs.{advice}"
        ));
    }
    let cap = match db.query_one::<String>("SHOW max_slot_wal_keep_size", &[])?.as_str() {
        "-1" => "Nothing limits that. To cap it: ALTER SYSTEM SET max_slot_wal_keep_size = '20GB'; SELECT pg_reload_conf();".into(),
        size => format!("max_slot_wal_keep_size caps that at {size}."),
    };
    Ok(format!(
        "The server now keeps its WAL until `rowtide capture` has read it.\n{cap}\nPast the cap, capture records a gap and starts over."
    ))
}
