use std::collections::HashMap;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use rowtide_db::{Error, ErrorKind, FromRow, Result, Value, tds};
use tiberius::{ColumnData, QueryItem, ToSql, TokenRow};

use crate::cdc::Calendar;
use crate::{Column, Url, values};

/// In a deadlock the application wins, and no lock is waited for without end. A filtered index
/// takes no write without the ANSI settings.
const SETTINGS: &str = "SET NOCOUNT ON; SET XACT_ABORT, IMPLICIT_TRANSACTIONS, NUMERIC_ROUNDABORT OFF;
    SET ANSI_NULLS, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, CONCAT_NULL_YIELDS_NULL, QUOTED_IDENTIFIER ON;
    SET TEXTSIZE 2147483647; SET DEADLOCK_PRIORITY LOW; SET LOCK_TIMEOUT 30000";

/// The driver bulk-loads no value past 64 KB, and text may double in UTF-16.
const LARGEST_BULK_VALUE: usize = 32_000;

/// One session in one database.
pub struct Server {
    client: tds::Client,
    url: Url,
    allows_snapshots: bool,
    /// As it was last read.
    pub(crate) calendar: Option<Calendar>,
}

/// The server's clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Timestamp,
    /// East of UTC.
    pub offset_minutes: i64,
}

impl Server {
    pub fn connect(url: &Url) -> Result<Server> {
        let client = tds::Client::connect(&url.settings).map_err(|error| match error.kind() {
            ErrorKind::Denied => error.fix(format!(
                "check the login and the database; a URL with no password takes it from {}",
                Url::PASSWORD_VARIABLE
            )),
            _ => error,
        })?;
        let mut server = Server { client, url: url.clone(), allows_snapshots: false, calendar: None };
        server.batch(SETTINGS)?;
        let state: i64 =
            server.query_one("SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()")?;
        server.allows_snapshots = state == 1;
        Ok(server)
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Whether the database has `ALLOW_SNAPSHOT_ISOLATION`.
    pub fn allows_snapshots(&self) -> bool {
        self.allows_snapshots
    }

    /// What tells this database from its copies, and from itself before a restore.
    pub fn identity(&mut self) -> Result<String> {
        // Azure SQL Database has no such view, and restores only under a new name.
        let fork: Option<Option<String>> = self.query_opt(
            "IF CAST(SERVERPROPERTY('EngineEdition') AS int) = 5 SELECT CONCAT(@@SERVERNAME, '/', DB_NAME())
             ELSE EXEC (N'SELECT recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()')",
        )?;
        fork.flatten().ok_or_else(|| {
            Error::new(ErrorKind::Denied, "the login cannot see the database in sys.database_recovery_status")
                .fix("GRANT VIEW ANY DATABASE to it")
        })
    }

    /// The database's default.
    pub fn collation(&mut self) -> Result<String> {
        self.query_one("SELECT collation_name FROM sys.databases WHERE name = DB_NAME()")
    }

    pub fn clock(&mut self) -> Result<Clock> {
        let (utc, local): (Timestamp, Timestamp) =
            self.query_one("SELECT SYSUTCDATETIME(), SYSDATETIME()")?;
        Ok(Clock {
            now: utc,
            offset_minutes: (local.duration_since(utc).as_secs_f64() / 60.0).round() as i64,
        })
    }

    pub fn batch(&mut self, batch: &str) -> Result<()> {
        self.stream(batch, |_| Ok(()))
    }

    /// Runs one statement, and returns how many rows it changed.
    pub fn execute(&mut self, statement: &str) -> Result<i64> {
        // A trigger may send rows of its own first.
        let rows: Vec<Vec<Value>> = self.query(&format!("{statement}; SELECT ROWCOUNT_BIG()"))?;
        i64::from_row(rows.into_iter().next_back().unwrap_or_default())
    }

    /// The rows of all of a batch's results.
    pub fn query<T: FromRow>(&mut self, batch: &str) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.stream(batch, |row| T::from_row(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    pub fn query_opt<T: FromRow>(&mut self, batch: &str) -> Result<Option<T>> {
        Ok(self.query(batch)?.into_iter().next())
    }

    pub fn query_one<T: FromRow>(&mut self, batch: &str) -> Result<T> {
        self.query_opt(batch)?.ok_or_else(|| Error::failed("SQL Server sent no row where one is due"))
    }

    /// Rows by their columns' names, for a procedure whose columns differ between versions.
    pub(crate) fn records(&mut self, batch: &str) -> Result<Vec<HashMap<String, Value>>> {
        let mut records = Vec::new();
        self.rows(batch, |row| {
            let names: Vec<_> = row.columns().iter().map(|column| column.name().to_owned()).collect();
            let values = row.into_iter().map(values::portable);
            records.push(names.into_iter().zip(values.collect::<Result<Vec<_>>>()?).collect());
            Ok(())
        })?;
        Ok(records)
    }

    /// Hands the rows of all of a batch's results to `visit`, in constant memory.
    pub fn stream(&mut self, batch: &str, mut visit: impl FnMut(Vec<Value>) -> Result<()>) -> Result<()> {
        self.rows(batch, |row| visit(row.into_iter().map(values::portable).collect::<Result<_>>()?))
    }

    fn rows(&mut self, batch: &str, mut visit: impl FnMut(tiberius::Row) -> Result<()>) -> Result<()> {
        self.client.with(async |driver| {
            let mut items = driver.simple_query(batch).await?;
            while let Some(item) = items.try_next().await? {
                if let QueryItem::Row(row) = item {
                    visit(row)?;
                }
            }
            Ok(())
        })
    }

    /// Bulk-loads a table whose columns have the [`Column::carrier`] types of these.
    pub fn load(
        &mut self,
        table: &str,
        columns: &[&Column],
        rows: impl Iterator<Item = Result<Vec<Value>>>,
    ) -> Result<()> {
        let nulls: Vec<ColumnData> = columns.iter().map(|column| column.carrier_null()).collect();
        let sent = |row: Vec<Value>| {
            row.into_iter().zip(&nulls).map(|(value, null)| values::for_driver(value, null))
        };
        let is_small = |row: &Vec<Value>| row.iter().all(|value| value.size() <= LARGEST_BULK_VALUE);
        let slots = (1..=columns.len()).map(|number| format!("@P{number}")).collect::<Vec<_>>().join(", ");
        let mut rows = rows.peekable();
        self.client.with(async |driver| {
            while let Some(first) = rows.next().transpose()? {
                if !is_small(&first) {
                    let own: Vec<_> = sent(first).map(values::Parameter).collect();
                    let own: Vec<_> = own.iter().map(|value| value as &dyn ToSql).collect();
                    driver.execute(format!("INSERT INTO {table} VALUES ({slots})"), &own).await?;
                    continue;
                }
                let (mut request, mut next) = (driver.bulk_insert(table).await?, Some(first));
                while let Some(row) = next {
                    let mut token = TokenRow::with_capacity(nulls.len());
                    sent(row).for_each(|value| token.push(value));
                    request.send(token).await?;
                    next = rows.next_if(|row| row.as_ref().is_ok_and(is_small)).and_then(Result::ok);
                }
                request.finalize().await?;
            }
            Ok(())
        })
    }

    /// Begins one unchanging view of the database, if it allows that. If not, each statement stands
    /// alone and holds no lock past its end.
    pub fn begin_snapshot(&mut self) -> Result<()> {
        match self.allows_snapshots {
            true => self.batch("SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION"),
            false => Ok(()),
        }
    }

    /// Ends the snapshot, and passes on what came of it.
    pub fn end_snapshot<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let end = "IF @@TRANCOUNT > 0 ROLLBACK; SET TRANSACTION ISOLATION LEVEL READ COMMITTED";
        let ended = if self.allows_snapshots { self.batch(end) } else { Ok(()) };
        outcome.and_then(|result| ended.map(|()| result))
    }

    /// Runs `work` in a transaction that commits if it succeeds.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Server) -> Result<T>) -> Result<T> {
        self.batch("BEGIN TRANSACTION")?;
        let outcome = work(self).and_then(|result| self.batch("COMMIT").map(|()| result));
        if outcome.is_err() {
            // This fails only if the connection is gone, and the transaction with it.
            let _ = self.batch("IF @@TRANCOUNT > 0 ROLLBACK");
        }
        outcome
    }
}
