//! T-SQL procedures: on SQL Server, behind a `rowtide serve`, or in a database that this process opens.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use rowtide_db::tds::{self, Part};
use rowtide_db::{Engine, Error, ErrorKind, Remote, Result};
use rowtide_model::tsql::{SqlType, SqlValue, bracketed, text_literal};

use super::arguments::{self, Argument};
use super::{Attempt, Interrupter, MAX_RESULT_BYTES, Receipt, bounded};
use crate::task::procedure_name;

const RECEIPTS: &str = "dbo.task_receipts";

/// A database or a procedure is missing, or arguments are missing, unknown or of the wrong type.
const HOPELESS_ERRORS: [&str; 6] = ["2812", "201", "8144", "8145", "8114", "8146"];

/// Something that runs T-SQL.
pub trait TsqlSession: Send {
    /// Runs a batch, and fails if any of its statements does.
    fn run(&mut self, batch: &str, visit: &mut dyn FnMut(Part) -> Result<()>) -> Result<()>;
    fn interrupter(&self) -> Interrupter;
}

/// Opens a T-SQL session on a remote that does not speak TDS, in the given database or its first.
/// An error of kind `Invalid` means that there is no such database.
pub type OpenTsql = fn(&Remote, Option<&str>) -> Result<Box<dyn TsqlSession>>;

impl TsqlSession for tds::Client {
    fn run(&mut self, batch: &str, visit: &mut dyn FnMut(Part) -> Result<()>) -> Result<()> {
        tds::Client::run(self, batch, visit)
    }

    fn interrupter(&self) -> Interrupter {
        Arc::new(self.closer())
    }
}

pub(super) struct Tsql {
    session: Box<dyn TsqlSession>,
    has_receipts: bool,
    procedures: HashSet<String>,
}

impl Tsql {
    pub fn open(remote: &Remote, database: Option<&str>, open: Option<OpenTsql>) -> Result<Tsql> {
        let session = match (remote, open) {
            (Remote::Tds(settings), _) => Box::new(tds::Client::connect(settings)?),
            (_, Some(open)) => open(remote, database)?,
            (_, None) => return Err(Error::failed("this worker was built without T-SQL")),
        };
        Ok(Tsql { session, has_receipts: false, procedures: HashSet::new() })
    }

    /// The statements that call the procedure, and leave its status in `@status`.
    pub fn bind(&mut self, procedure: &str, args: &str) -> Result<String> {
        let (schema, name) = procedure_name(Engine::Sqlite, procedure)?;
        let name = schema.iter().chain([&name]).map(|part| bracketed(part)).collect::<Vec<_>>().join(".");
        if !self.procedures.contains(&name) {
            // The system's own have negative ids. Some would give whoever may enqueue the run of the server.
            let id = self.value(&format!("SELECT OBJECT_ID({}, 'P')", text_literal(&name)))?;
            if !matches!(id, Some(SqlValue::Int(1..))) {
                return Err(Error::invalid(format!("there is no procedure {procedure}")));
            }
            self.procedures.insert(name.clone());
        }
        let list = arguments::parse(args)?.iter().map(write_argument).collect::<Result<Vec<_>>>()?;
        Ok(format!("DECLARE @status int; EXEC @status = {name} {}", list.join(", ")))
    }

    pub fn call(&mut self, procedure: &str, attempt: &Attempt) -> Result<Option<String>> {
        let call = self.bind(procedure, attempt.raw_args())?;
        if !self.has_receipts {
            let create = format!(
                "IF OBJECT_ID('{RECEIPTS}', 'U') IS NULL CREATE TABLE {RECEIPTS} (
                     task bigint NOT NULL, nonce bigint NOT NULL, result nvarchar(max) NULL, PRIMARY KEY (task, nonce))"
            );
            // Another worker may have been quicker.
            self.value(&create)
                .or_else(|_| self.value(&create))
                .map_err(|error| error.context(format!("cannot create {RECEIPTS}")))?;
            self.has_receipts = true;
        }
        let receipt = format!("task = {} AND nonce = {}", attempt.task.id, attempt.task.nonce);
        let error = match attempt
            .interruptibly(self.session.interrupter(), || self.transact(&call, &receipt, attempt))
        {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        self.value("IF @@TRANCOUNT > 0 ROLLBACK")
            .map_err(|_| Error::new(ErrorKind::Unreachable, error.cause()))?;
        match self.value(&format!("SELECT result FROM {RECEIPTS} WHERE {receipt}")) {
            Ok(Some(SqlValue::Text(result))) => Ok(Some(result)),
            Ok(Some(_)) => Ok(None),
            found => {
                self.has_receipts = found.is_ok();
                let is_hopeless = error.sql_state().is_some_and(|number| HOPELESS_ERRORS.contains(&number));
                Err(if is_hopeless { Error::invalid(error.cause()) } else { error })
            }
        }
    }

    /// The result is the procedure's first result set, or else a status other than 0.
    fn transact(&mut self, call: &str, receipt: &str, attempt: &Attempt) -> Result<Option<String>> {
        let (task, nonce) = (attempt.task.id, attempt.task.nonce);
        let batch = format!(
            "SET NOCOUNT ON; BEGIN TRANSACTION; INSERT {RECEIPTS} (task, nonce) VALUES ({task}, {nonce});
             IF @@ROWCOUNT = 1 BEGIN {call}; SELECT @status END"
        );
        let mut answer = Answer::default();
        self.session.run(&batch, &mut |part| answer.take(part))?;
        attempt.go_on()?;
        let result = answer.into_json().and_then(bounded);
        let stored = result.as_deref().map_or("NULL".into(), text_literal);
        // A procedure may roll back and begin anew, which would leave its effect with no receipt.
        self.value(&format!(
            "UPDATE {RECEIPTS} SET result = {stored} WHERE {receipt};
             IF @@ROWCOUNT = 1 COMMIT ELSE RAISERROR('The procedure rolled back its caller''s transaction.', 16, 1)"
        ))?;
        Ok(result)
    }

    pub fn forget(&mut self, receipts: &[Receipt]) -> Result<()> {
        for chunk in receipts.chunks(50) {
            let tests: Vec<_> =
                chunk.iter().map(|(task, nonce)| format!("task = {task} AND nonce = {nonce}")).collect();
            self.value(&format!(
                "IF OBJECT_ID('{RECEIPTS}', 'U') IS NOT NULL DELETE {RECEIPTS} WHERE {}",
                tests.join(" OR ")
            ))?;
        }
        Ok(())
    }

    /// Runs a batch, and returns the first value of its last row.
    fn value(&mut self, batch: &str) -> Result<Option<SqlValue>> {
        let mut value = None;
        self.session.run(batch, &mut |part| {
            if let Part::Row(row) = part {
                value = row.into_iter().next();
            }
            Ok(())
        })?;
        Ok(value)
    }
}

fn write_argument(argument: &Argument) -> Result<String> {
    let value = match (argument.json.get(), arguments::text(argument.json)?) {
        (_, None) => "NULL".into(),
        ("true", _) => "1".into(),
        ("false", _) => "0".into(),
        (number, _) if number.starts_with(|first: char| first == '-' || first.is_ascii_digit()) => {
            number.into()
        }
        (_, Some(text)) => text_literal(&text),
    };
    match &argument.name {
        None => Ok(value),
        Some(name)
            if !name.is_empty()
                && name.chars().all(|letter| letter.is_alphanumeric() || "_#$".contains(letter)) =>
        {
            Ok(format!("@{name} = {value}"))
        }
        Some(name) => Err(arguments::bad(format!("{name:?} is no name for a parameter"))),
    }
}

/// What the batch answered. Its last result set is the status.
#[derive(Default)]
struct Answer {
    sets: usize,
    columns: Vec<String>,
    /// The rows of the first set as JSON objects, each followed by a comma.
    rows: Vec<u8>,
    last_value: SqlValue,
}

impl Answer {
    fn take(&mut self, part: Part) -> Result<()> {
        match part {
            Part::Columns(columns) => (self.sets, self.columns) = (self.sets + 1, columns),
            Part::Row(row) => {
                if self.sets == 1 && self.rows.len() <= MAX_RESULT_BYTES {
                    for (place, (column, value)) in self.columns.iter().zip(&row).enumerate() {
                        let column = serde_json::Value::from(&**column);
                        write!(self.rows, "{}{column}:{}", if place == 0 { '{' } else { ',' }, json(value))?;
                    }
                    self.rows.extend(b"},");
                }
                self.last_value = row.into_iter().next().unwrap_or_default();
            }
        }
        Ok(())
    }

    fn into_json(self) -> Option<String> {
        match (self.sets, self.last_value) {
            (2.., _) => Some(format!("[{}]", String::from_utf8_lossy(&self.rows).trim_end_matches(','))),
            (_, SqlValue::Int(status)) if status != 0 => Some(status.to_string()),
            _ => None,
        }
    }
}

fn json(value: &SqlValue) -> String {
    let text = value.display(SqlType::DateTime2(7)).to_string();
    match value {
        SqlValue::Null => "null".into(),
        SqlValue::Bit(flag) => flag.to_string(),
        SqlValue::Int(_) | SqlValue::Float(_) | SqlValue::Decimal(_) => text,
        _ => serde_json::Value::from(text).to_string(),
    }
}
