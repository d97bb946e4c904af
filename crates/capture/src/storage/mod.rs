//! What capture keeps in the database.

pub(crate) mod change_table;
pub(crate) mod gaps;
pub(crate) mod history;
pub(crate) mod instance;
pub(crate) mod state;
pub(crate) mod views;

use rowtide_db::state::{Format, Readers, share_table};
use rowtide_db::{Connection, Engine, Error, Result, Sql};

use crate::{jobs, postgres, sqlite};

pub(crate) const FORMAT: Format = Format { part: "capture", migrations: &[create] };

/// Names and positions are as public as the catalog. The DDL's text is read through `readable_ddl`.
const TABLES: [(&str, Readers); 10] = [
    ("rowtide.capture_state", Readers::Everyone),
    ("rowtide.instances", Readers::Everyone),
    ("rowtide.instance_columns", Readers::Everyone),
    ("rowtide.transactions", Readers::Everyone),
    ("rowtide.ddl", Readers::Nobody),
    ("rowtide.gaps", Readers::Everyone),
    ("rowtide.capture_patterns", Readers::Monitors),
    ("rowtide.jobs", Readers::Monitors),
    ("rowtide.scan_sessions", Readers::Monitors),
    ("rowtide.scan_errors", Readers::Monitors),
];

/// Whether capture has ever been enabled here. Fails if a newer rowtide did that.
pub fn is_installed(db: &mut Connection) -> Result<bool> {
    FORMAT.open(db)
}

/// Whether the log is kept, as it is while any table or pattern is enabled.
pub fn is_logging(db: &mut Connection) -> Result<bool> {
    Ok(is_installed(db)? && state::load(db)?.is_logging)
}

/// Creates capture's own tables, with nothing captured yet. Enabling does this when it must.
pub fn install(db: &mut Connection) -> Result<()> {
    FORMAT.install(db)
}

pub(crate) fn require_installed(db: &mut Connection) -> Result<()> {
    if is_installed(db)? { Ok(()) } else { Err(nothing_captured()) }
}

pub(crate) fn nothing_captured() -> Error {
    Error::invalid("no table of this database is captured").fix("run `rowtide enable TABLE`")
}

/// One of our tables, for a statement that is built.
pub(crate) fn own(engine: Engine, table: &'static str) -> String {
    Sql::Literal(table).text(engine).into_owned()
}

fn create(db: &mut Connection) -> Result<()> {
    let engine = db.engine();
    // `tran_id` is one zero byte in the entries that only move the maximum LSN on.
    db.batch(&format!(
        "CREATE TABLE {} (end_time timestamptz NOT NULL, start_lsn bytea PRIMARY KEY, tran_id bytea NOT NULL) {}",
        own(engine, "rowtide.transactions"),
        engine.pick("", "WITHOUT ROWID"),
    ))?;
    db.batch(include_str!("tables.sql"))?;
    TABLES.iter().try_for_each(|(table, readers)| share_table(db, table, *readers))?;
    state::create(db)?;
    jobs::create(db)?;
    match engine {
        Engine::Postgres => postgres::install(db)?,
        Engine::Sqlite => {
            db.batch("CREATE VIEW rowtide.readable_ddl AS SELECT * FROM rowtide.ddl")?;
            sqlite::install(db)?
        }
    }
    views::create(db)
}

/// Drops all that `create` made. Nothing cascades, so no object of the user's goes with it.
pub(crate) fn drop_all(db: &mut Connection) -> Result<()> {
    let engine = db.engine();
    views::drop_all(db)?;
    db.batch("DROP VIEW IF EXISTS rowtide.readable_ddl")?;
    match engine {
        Engine::Postgres => postgres::uninstall(db)?,
        Engine::Sqlite => sqlite::uninstall(db)?,
    }
    TABLES.iter().try_for_each(|(table, _)| db.batch(&format!("DROP TABLE {}", own(engine, table))))
}
