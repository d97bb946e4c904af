//! The interpreter.

mod apply;
mod bulk;
mod cache;
mod cursor;
mod data;
mod describe;
mod dynamic;
mod evaluate;
mod flow;
mod global_names;
mod grouped;
mod identity;
mod locks;
mod message;
mod procedure;
mod request;
mod temporary;
mod transaction;
mod write;

use std::sync::Arc;

use rowtide_model::tsql::SqlValue;

pub use self::bulk::Collector;
pub use self::cache::{Plans, Programs};
pub use self::cursor::Cursors;
pub use self::dynamic::Prepared;
pub use self::evaluate::constant;
pub use self::global_names::GlobalNames;
pub use self::message::format_message;
pub use self::procedure::is_built_in_procedure;
pub use self::temporary::Temporaries;
pub use self::transaction::Transaction;

use crate::Session;
use crate::catalog::Entry;
use crate::error::{Ends, Error, Result};
use crate::syntax::Program;

const MAX_NESTING: usize = 32;

/// A running batch, procedure, function or string.
pub struct Frame {
    pub program: Arc<Program>,
    pub values: Vec<SqlValue>,
    pub module: Option<Arc<Entry>>,
    /// `SCOPE_IDENTITY()`
    pub identity: SqlValue,
    /// How many `TRY` blocks are open, here and in the callers.
    tries: usize,
    /// It or a caller is a function, which may change only its own table variables.
    pub is_in_function: bool,
    /// What a procedure returns unless it says otherwise: 10 less the severity of its worst error.
    status: i32,
}

impl Frame {
    /// `arguments` are the values of the first variables.
    fn new(program: Arc<Program>, mut arguments: Vec<SqlValue>, module: Option<Arc<Entry>>) -> Frame {
        arguments.resize(program.variables.len(), SqlValue::Null);
        Frame {
            program,
            values: arguments,
            module,
            identity: SqlValue::Null,
            tries: 0,
            is_in_function: false,
            status: 0,
        }
    }
}

pub fn nesting_exceeded() -> Error {
    Error::new(217, "Maximum stored procedure, function, trigger, or view nesting level exceeded (limit 32).")
        .ends(Ends::Batch)
}

impl Session {
    pub(crate) fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("a request is running")
    }

    /// The database and schema of the procedure or function whose own text is running.
    pub(crate) fn running_module(&self) -> Option<(Arc<str>, String)> {
        Some((self.database.clone(), self.frames.last()?.module.as_ref()?.schema.clone()))
    }

    /// Runs `work` in a frame, and returns its variables too. Its table variables end with it. Unless it
    /// is the batch itself, so do its `#tables`, its settings and its `USE`.
    fn in_frame<T>(
        &mut self,
        mut frame: Frame,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<(T, Vec<SqlValue>)> {
        if self.frames.len() > MAX_NESTING {
            return Err(nesting_exceeded());
        }
        let outer = self.frames.last().map(|caller| {
            frame.tries = caller.tries;
            frame.is_in_function |= caller.is_in_function;
            (self.options.clone(), self.database.clone())
        });
        self.frames.push(frame);
        let outcome = work(self);
        self.drop_temporaries(self.frames.len());
        self.cursors.end_frame(self.frames.len());
        let frame = self.frames.pop().expect("it was pushed above");
        if let Some(outer) = outer {
            (self.options, self.database) = outer;
        }
        outcome.map(|result| (result, frame.values))
    }
}
