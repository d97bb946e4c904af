//! Running statements on PostgreSQL.

mod values;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use postgres::Statement;
use postgres::fallible_iterator::FallibleIterator;
use rowtide_db::{Connection, quote};
use rowtide_model::tsql::{SqlType, SqlValue};

pub use self::values::text;
use super::cancel::Interrupt;
use super::{Canceller, Visit};
use crate::error::{ENGINE, Ends, Error, Result};
use crate::print::BLIND;

const MAX_STATEMENTS: usize = 500;

/// Functions that PostgreSQL lacks. A session makes those it needs as temporary objects, so that
/// reading a database takes no installation and no right to create anything that lasts.
const HELPERS: &str = include_str!("helpers.sql");

/// The name and definition of the collation of the text columns that T-SQL makes.
pub const PERSISTENT_COLLATION: (&str, &str) =
    ("rowtide_blind", "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)");

#[derive(Default)]
pub(super) struct State {
    pub set_search_path: String,
    statements: HashMap<String, Statement>,
    helpers: Vec<&'static str>,
    /// How many of `helpers` no rollback can take away.
    lasting_helpers: usize,
    collation: Option<String>,
    /// `None` if a rollback may have changed it.
    lock_timeout: Option<Option<Duration>>,
    has_set_lock_timeout: bool,
    interrupt: Option<Interrupt>,
}

impl State {
    pub fn start(db: &mut Connection) -> Result<State> {
        let own: String =
            db.postgres().search_path().iter().map(|schema| format!("{}, ", quote(schema))).collect();
        let set_search_path = format!("SET search_path = pg_catalog, {own}pg_temp");
        db.batch(&set_search_path)?;
        Ok(State {
            set_search_path,
            lock_timeout: Some(None),
            interrupt: Some(Arc::new(db.postgres().canceller())),
            ..State::default()
        })
    }

    pub fn rolled_back(&mut self) {
        if self.helpers.len() > self.lasting_helpers {
            self.helpers.truncate(self.lasting_helpers);
            self.forget_statements();
        }
        self.lock_timeout = self.lock_timeout.filter(|_| !self.has_set_lock_timeout);
    }

    /// The transaction has ended.
    pub fn settle(&mut self) {
        (self.lasting_helpers, self.has_set_lock_timeout) = (self.helpers.len(), false);
    }

    pub fn forget_statements(&mut self) {
        self.statements.clear();
        self.collation = None;
    }

    pub fn set_lock_timeout(&mut self, db: &mut Connection, timeout: Option<Duration>) -> Result<()> {
        if self.lock_timeout != Some(timeout) {
            // To PostgreSQL, zero means no limit.
            db.batch(&format!(
                "SET lock_timeout = {}",
                timeout.map_or(0, |timeout| timeout.as_millis().max(1))
            ))?;
            (self.lock_timeout, self.has_set_lock_timeout) = (Some(timeout), true);
        }
        Ok(())
    }

    /// Makes the helpers that `sql` uses, and puts in the collation's name.
    fn complete(&mut self, db: &mut Connection, sql: &str) -> Result<String> {
        if self.collation.is_none() && sql.contains(BLIND) {
            self.collation = db.query_opt(
                "SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                 WHERE collname = $1 AND has_schema_privilege(collnamespace, 'USAGE') ORDER BY oid",
                &[PERSISTENT_COLLATION.0.into()],
            )?;
        }
        let sql = sql.replace(BLIND, self.collation.as_deref().unwrap_or("pg_temp.tsql_blind"));
        if sql.contains("pg_temp.tsql_") {
            self.make_helpers(db, &sql)?;
        }
        Ok(sql)
    }

    /// In `helpers.sql`, a line `-- name` starts each, and those that it uses come before it.
    fn make_helpers(&mut self, db: &mut Connection, sql: &str) -> Result<()> {
        let (mut users, mut needed) = (vec![sql], Vec::new());
        for (name, definition) in HELPERS.rsplit("\n-- ").filter_map(|helper| helper.split_once('\n')) {
            let qualified = format!("pg_temp.{name}");
            let uses = |user: &&str| {
                user.split(&qualified)
                    .skip(1)
                    .any(|rest| !rest.starts_with(|next: char| next == '_' || next.is_alphanumeric()))
            };
            if !self.helpers.contains(&name) && users.iter().any(uses) {
                users.push(definition);
                needed.push((name, definition));
            }
        }
        for (name, definition) in needed.into_iter().rev() {
            db.postgres().client().batch_execute(definition)?;
            self.helpers.push(name);
        }
        if !db.is_in_transaction() {
            self.lasting_helpers = self.helpers.len();
        }
        Ok(())
    }

    fn interrupt(&self) -> Interrupt {
        self.interrupt.clone().expect("the connection is to PostgreSQL")
    }

    pub fn batch(&mut self, db: &mut Connection, canceller: &Canceller, sql: &str) -> Result<()> {
        let sql = self.complete(db, sql)?;
        canceller.interruptible(self.interrupt(), || Ok(db.postgres().client().batch_execute(&sql)?))
    }

    pub fn run(
        &mut self,
        db: &mut Connection,
        canceller: &Canceller,
        sql: &str,
        parameters: &[SqlValue],
        types: &[SqlType],
        visit: &mut Visit,
    ) -> Result<u64> {
        let parameters =
            parameters.iter().map(|value| text(value).map(values::Parameter)).collect::<Result<Vec<_>>>()?;
        canceller.interruptible(self.interrupt(), || {
            let statement = self.prepare(db, sql, parameters.len())?;
            let (mut rows, mut values) =
                (db.postgres().client().query_raw(&statement, parameters)?, Vec::new());
            while let Some(row) = rows.next()? {
                values.resize(types.len(), SqlValue::Null);
                for (index, (value, sql_type)) in values.iter_mut().zip(types).enumerate() {
                    values::read(value, row.try_get(index)?, statement.columns()[index].type_(), *sql_type)?;
                }
                if !visit(&mut values)? {
                    break;
                }
            }
            Ok(rows.rows_affected().unwrap_or(0))
        })
    }

    fn prepare(&mut self, db: &mut Connection, sql: &str, parameter_count: usize) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let completed = self.complete(db, sql)?;
        let statement = db.postgres().client().prepare(&completed)?;
        debug_assert_eq!(statement.params().len(), parameter_count, "{sql}");
        if self.statements.len() >= MAX_STATEMENTS {
            self.statements.clear();
        }
        self.statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Error {
        let Some(server) = error.as_db_error() else { return rowtide_db::Error::from(error).into() };
        let (message, constraint) = (server.message(), server.constraint().unwrap_or_default());
        let stale = |number| Error { may_be_stale: true, ..Error::new(number, message).ends(Ends::Scope) };
        match server.code().code() {
            // Our helpers raise these, with SQL Server's number as the detail.
            "22T00" | "0AT00" => {
                Error::new(server.detail().and_then(|number| number.parse().ok()).unwrap_or(ENGINE), message)
            }
            "23505" => super::duplicate_key(constraint),
            "23502" => super::null_refused(server.column().unwrap_or_default()),
            "23503" => super::conflict("FOREIGN KEY", constraint),
            "23514" => super::conflict("CHECK", constraint),
            "21000" => super::several_values(),
            "22001" => Error::new(8152, "String or binary data would be truncated."),
            "22003" | "2200H" => Error::new(8115, format!("Arithmetic overflow error: {message}.")),
            "22011" => Error::new(537, "Invalid length parameter passed to the LEFT or SUBSTRING function."),
            "22012" => Error::divide_by_zero(),
            "2201E" | "2201F" => Error::new(3623, "An invalid floating point operation occurred."),
            "22007" | "22008" | "22009" => {
                Error::new(242, format!("A date or time is out of range: {message}."))
            }
            // A range that cleanup has passed since we checked it.
            "22023" if message.starts_with("error 313") => Error::new(313, message).state(3),
            "22P02" | "22023" => Error::new(8114, format!("Error converting a value: {message}.")),
            "40001" => super::update_conflict(),
            "40P01" => {
                let message = "Transaction was deadlocked on lock resources with another process and has \
                    been chosen as the deadlock victim. Rerun the transaction.";
                Error::new(1205, message).severity(13).rolling_back()
            }
            "55P03" => Error::lock_timeout(),
            // Such as a key that has the name of another table's.
            "42P07" => Error::new(2714, format!("There is already an object of that name: {message}.")),
            "42P01" => stale(208),
            "42703" => stale(207),
            "0A000" if message.starts_with("FULL JOIN") => {
                Error::unsupported("a FULL JOIN on PostgreSQL with no equality between its two sides")
            }
            "42883" | "42804" | "0A000" | "42704" => stale(ENGINE),
            _ => rowtide_db::Error::from(error).into(),
        }
    }
}
