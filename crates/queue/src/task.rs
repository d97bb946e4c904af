//! A task, before and after it is stored.

use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use rowtide_db::{Engine, Error, FromValue, Result, Value, catalog, record};
use serde::Serialize;
use serde_json::value::RawValue;

pub const MAX_ARGUMENT_BYTES: usize = 8 << 20;
/// Keys are indexed, and PostgreSQL's index entries hold about 2,700 bytes.
pub const MAX_NAME_BYTES: usize = 1000;
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// What a task runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// A procedure or function on the task's server, as `name` or `schema.name`.
    Procedure(String),
    /// A program or a Rust handler, by the name under which the workers know it.
    Program(String),
}

impl Work {
    /// Fails unless exactly one is given.
    pub fn either(procedure: Option<&str>, program: Option<&str>) -> Result<Work> {
        match (procedure, program) {
            (Some(procedure), None) => Ok(Work::Procedure(procedure.into())),
            (None, Some(program)) => Ok(Work::Program(program.into())),
            _ => Err(Error::invalid("a task has either a procedure or a program")),
        }
    }

    pub fn procedure(&self) -> Option<&str> {
        if let Work::Procedure(name) = self { Some(name) } else { None }
    }

    pub fn program(&self) -> Option<&str> {
        if let Work::Program(name) = self { Some(name) } else { None }
    }
}

/// A task to enqueue. [`NewTask::new`] has the defaults.
#[derive(Clone, Debug)]
pub struct NewTask {
    pub server: String,
    /// By default, the one in the server's URL.
    pub database: Option<String>,
    pub work: Work,
    /// A JSON object of named arguments, or an array of them in order.
    pub args: String,
    /// Higher runs first.
    pub priority: i16,
    pub run_at: Option<Timestamp>,
    /// Makes it a schedule, which adds a task at each due time.
    pub cron: Option<String>,
    /// A task that has not started is replaced by a later one with its key.
    pub key: Option<String>,
    /// Tasks that share it run one at a time, oldest first. By default it is `key`.
    pub order_key: Option<String>,
    pub max_attempts: u16,
    /// For each attempt.
    pub timeout: Duration,
    /// The pause after the first failure. It doubles with each further one.
    pub retry_delay: Duration,
}

impl NewTask {
    pub const MAX_ATTEMPTS: u16 = 5;
    pub const TIMEOUT: Duration = Duration::from_secs(3600);
    pub const RETRY_DELAY: Duration = Duration::from_secs(2);

    pub fn new(server: impl Into<String>, work: Work) -> NewTask {
        NewTask {
            server: server.into(),
            database: None,
            work,
            args: "{}".into(),
            priority: 0,
            run_at: None,
            cron: None,
            key: None,
            order_key: None,
            max_attempts: NewTask::MAX_ATTEMPTS,
            timeout: NewTask::TIMEOUT,
            retry_delay: NewTask::RETRY_DELAY,
        }
    }

    /// Refuses what is wrong whatever the server.
    pub fn validate(&self) -> Result<()> {
        let names = [
            ("procedure", self.work.procedure()),
            ("program", self.work.program()),
            ("database", self.database.as_deref()),
            ("key", self.key.as_deref()),
            ("order key", self.order_key.as_deref()),
        ];
        for (what, name) in names {
            if name.is_some_and(|name| name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0'))
            {
                return Err(Error::invalid(format!(
                    "a task's {what} has 1 to {MAX_NAME_BYTES} bytes, and no NUL"
                )));
            }
        }
        self.work.procedure().map(|name| procedure_name(Engine::Sqlite, name)).transpose()?;
        if self.max_attempts == 0 {
            return Err(Error::invalid("a task needs at least one attempt"));
        }
        if self.timeout.as_millis() == 0 || self.timeout.max(self.retry_delay) > MAX_DURATION {
            return Err(Error::invalid(
                "a task's timeout is above zero, and neither it nor the retry delay is above a year",
            ));
        }
        self.cron.as_deref().map(str::parse::<rowtide_db::Schedule>).transpose()?;
        validate_arguments(&self.args)
    }
}

fn validate_arguments(args: &str) -> Result<()> {
    if args.len() > MAX_ARGUMENT_BYTES {
        return Err(Error::invalid(format!(
            "a task's arguments take at most {} MiB",
            MAX_ARGUMENT_BYTES >> 20
        ))
        .fix("store the data in a table, and pass its key"));
    }
    let fix = r#"write an object such as {"id": 7}, or an array such as [7]"#;
    match serde_json::from_str::<&RawValue>(args) {
        Ok(json) if json.get().starts_with(['{', '[']) => Ok(()),
        Ok(_) => Err(Error::invalid("the arguments are neither a JSON object nor an array").fix(fix)),
        Err(error) => Err(Error::invalid(format!("the arguments are not JSON: {error}")).fix(fix)),
    }
}

/// A procedure's schema, if it has one, and its name. Only PostgreSQL folds their case.
pub(crate) fn procedure_name(engine: Engine, text: &str) -> Result<(Option<String>, String)> {
    let mut parts = catalog::parse_qualified(engine, text)?;
    match (parts.pop(), parts.pop()) {
        (Some(name), schema) if parts.is_empty() => Ok((schema, name)),
        _ => Err(Error::invalid(format!("{text} has too many parts"))
            .fix("write PROCEDURE or SCHEMA.PROCEDURE, and give the database on its own")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// A cron schedule.
    Recurring,
    /// It waits for its time, or for a retry.
    Scheduled,
    /// It waits for an earlier task with its order key.
    Blocked,
    Ready,
    /// A worker has claimed it.
    Running,
    Succeeded,
    /// It failed for good: a dead letter.
    Dead,
    Cancelled,
}

impl State {
    const NAMES: [(State, &str); 8] = [
        (State::Recurring, "recurring"),
        (State::Scheduled, "scheduled"),
        (State::Blocked, "blocked"),
        (State::Ready, "ready"),
        (State::Running, "running"),
        (State::Succeeded, "succeeded"),
        (State::Dead, "dead"),
        (State::Cancelled, "cancelled"),
    ];

    pub fn all() -> [State; 8] {
        State::NAMES.map(|(state, _)| state)
    }

    pub fn name(self) -> &'static str {
        State::NAMES[self as usize].1
    }

    pub fn is_finished(self) -> bool {
        self >= State::Succeeded
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(text: &str) -> Result<State> {
        let found = State::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(state, _)| *state).ok_or_else(|| {
            Error::invalid(format!("'{text}' is no state of a task"))
                .fix(format!("use one of {}", State::NAMES.map(|(_, name)| name).join(", ")))
        })
    }
}

impl FromValue for State {
    fn from_value(value: Value) -> Result<State> {
        String::from_value(value)?.parse()
    }
}

/// JSON on one line, with every digit of its numbers.
#[derive(Clone, Debug, Serialize)]
pub struct Json(Box<RawValue>);

impl Json {
    pub fn text(&self) -> &str {
        self.0.get()
    }
}

impl FromValue for Json {
    fn from_value(value: Value) -> Result<Json> {
        // Inside a JSON string, line ends are escaped.
        let json = RawValue::from_string(String::from_value(value)?.replace(['\r', '\n'], " "));
        json.map(Json).map_err(|error| Error::failed(format!("a stored value is not JSON: {error}")))
    }
}

record! {
    /// A stored task. [`NewTask`] explains its settings.
    #[derive(Clone, Debug, Serialize)]
    pub struct Task {
        pub id: i64,
        pub state: State,
        pub server: String,
        pub database: Option<String>,
        pub procedure: Option<String>,
        pub program: Option<String>,
        pub args: Json,
        pub priority: i32,
        pub key: Option<String>,
        pub order_key: Option<String>,
        pub cron: Option<String>,
        pub attempts: u32,
        pub max_attempts: u32,
        pub enqueued_at: Timestamp,
        pub run_at: Timestamp,
        /// When it was last claimed.
        pub started_at: Option<Timestamp>,
        pub finished_at: Option<Timestamp>,
        pub result: Option<Json>,
        /// Why its last failed attempt failed, even if a later one succeeded.
        pub error: Option<String>,
    }
}
