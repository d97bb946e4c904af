//! The task queue.
//!
//! ```
//! use rowtide::queue::{self, NewTask, State, Work};
//! use rowtide::{Location, Stop, servers};
//!
//! # let file = tempfile::NamedTempFile::new()?;
//! # let url = file.path().to_str().unwrap();
//! let location: Location = url.parse()?;
//! let mut db = location.connect()?;
//! servers::add(&mut db, "here", url, None)?;
//! let task = NewTask { args: "[20, 22]".into(), ..NewTask::new("here", Work::Program("add".into())) };
//! let id = queue::enqueue(&mut db, &task)?;
//!
//! let mut worker = queue::worker(location, "here").handler("add", |attempt| {
//!     let [a, b]: [i64; 2] = attempt.args()?;
//!     Ok(a + b)
//! });
//! worker.drains = true;
//! worker.run(&Stop::default())?;
//!
//! let task = queue::get(&mut db, id)?;
//! assert_eq!((task.state, task.result.unwrap().text()), (State::Succeeded, "42"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod changes;
mod tsql;

pub use rowtide_queue::*;

use crate::config::Config;
use crate::{Location, Result};

/// The database that holds the queue and the linked servers. An embedded server's is `master`.
pub fn home(location: Location) -> Location {
    match location {
        Location::Sqlite(folder) if folder.is_dir() => Location::Sqlite(folder.join("master.db")),
        database => database,
    }
}

/// A worker for one linked server of the queue at `location`, which can run T-SQL procedures too.
pub fn worker(location: Location, server: impl Into<String>) -> Worker {
    let mut worker = Worker::new(home(location), server);
    worker.open_tsql = Some(tsql::open);
    worker
}

/// Lets the worker run the configuration's programs, all of which must exist.
pub fn with_programs(worker: Worker, config: &Config) -> Result<Worker> {
    config.programs.iter().try_fold(worker, |worker, (name, command)| {
        let program =
            Program::find(command.words()).map_err(|error| error.context(format!("the program {name}")))?;
        Ok(worker.program(name, program))
    })
}

/// A [`Checker`] that knows T-SQL procedures too.
pub fn checker() -> Checker {
    Checker::new(Some(tsql::open))
}
