//! What differs between the engines that changes come from.

use rowtide_db::catalog::Table;
use rowtide_db::{Connection, Engine, Result};
use rowtide_model::Lsn;

use crate::jobs::Turn;
use crate::{Instance, postgres, sqlite};

/// A source column, and how a change table keeps it.
#[derive(Clone, Debug)]
pub(crate) struct SourceColumn {
    pub id: i32,
    pub name: String,
    pub declared_type: String,
    pub portable_type: String,
    pub storage_type: String,
    pub is_binary: bool,
    pub is_generated: bool,
}

pub(crate) trait Source {
    /// Fails, naming the fix, unless this session could capture this database.
    fn check_database(&self, db: &mut Connection) -> Result<()>;

    /// Fails if changes of the table would be missed, or its writes would fail. Returns what the
    /// user should know otherwise.
    fn check_table(&self, db: &mut Connection, table: &Table) -> Result<Vec<String>>;

    /// Starts a new epoch of the log. No transaction may be open on PostgreSQL.
    fn start_log(&self, db: &mut Connection) -> Result<()>;

    /// Frees all that the log holds.
    fn stop_log(&self, db: &mut Connection) -> Result<()>;

    /// Keeps writers and DDL off the table until the open transaction ends, and returns its columns.
    fn lock(&self, db: &mut Connection, table: &Table) -> Result<Vec<SourceColumn>>;

    /// Makes the locked table's changes reach the log. Returns an LSN that lies above the table's
    /// earlier changes, and at or below its later ones.
    fn attach(&self, db: &mut Connection, table: &Table, instance: &mut Instance) -> Result<Lsn>;

    /// Logs the rows of a table that has just been attached as inserts.
    fn log_existing_rows(&self, db: &mut Connection, instance: &Instance) -> Result<()>;

    /// Undoes `attach`, after the instance has been deleted.
    fn detach(&self, db: &mut Connection, instance: &Instance) -> Result<()>;

    /// What has been undone of `attach`.
    fn fault(&self, db: &mut Connection, instance: &Instance) -> Result<Option<String>>;

    /// How much log waits to be read: bytes on PostgreSQL, entries on SQLite.
    fn backlog(&self, db: &mut Connection) -> Result<Option<i64>>;

    /// Asks whoever holds the capture lease to read to the log's present end. Returns the LSN that
    /// the stored position will then have passed.
    fn request_scan(&self, db: &mut Connection) -> Result<Lsn>;

    fn open_log(&self, turn: &mut Turn) -> Result<Box<dyn Log>>;
}

/// The log, open for reading by the holder of the capture lease.
pub(crate) trait Log {
    /// Looks for changed tables, and notes where the log ends now. With `advance`, the maximum LSN
    /// will move there even if nothing else happens.
    fn mark_end(&mut self, turn: &mut Turn, advance: bool) -> Result<()>;

    /// Whether all before the last mark is stored.
    fn is_at_mark(&self) -> bool;

    /// Stores one scan of up to `maxtrans` transactions, or up to `most_scans` where that is quicker.
    /// It waits a moment for the first transaction, and returns how many there were.
    fn scan(&mut self, turn: &mut Turn, maxtrans: u32, most_scans: u32) -> Result<u32>;

    /// Upkeep between scans of a job that follows the log, about once a second.
    fn tick(&mut self, turn: &mut Turn) -> Result<()>;

    /// Releases the log up to what is stored.
    fn close(self: Box<Self>, db: &mut Connection) -> Result<()>;
}

pub(crate) fn of(db: &Connection) -> &'static dyn Source {
    match db.engine() {
        Engine::Postgres => &postgres::Postgres,
        Engine::Sqlite => &sqlite::Sqlite,
    }
}
