//! A task queue in PostgreSQL or SQLite. Each task runs a procedure on a linked server, a program, or
//! a Rust handler.
//!
//! ```text
//! recurring ─► scheduled ─► blocked ─► ready ─► running ─► succeeded, dead or cancelled
//!  (a copy)        ▲   (behind its key)            │
//!                  └──────────── retry ────────────┘
//! ```
//!
//! A task runs at least once. A procedure's effect happens once, since its transaction also writes
//! a receipt, which a second attempt finds.

mod check;
mod control;
pub mod dialogs;
mod enqueue;
mod inspect;
pub mod order_keys;
mod run;
mod status;
mod store;
mod task;
mod worker;

pub use check::Checker;
pub use control::{adopt, cancel, retry, retry_dead};
pub use enqueue::{enqueue, enqueue_all};
pub use inspect::{Filter, get, list, wait};
pub use run::{Attempt, Failure, Interrupter, OpenTsql, Program, TsqlSession};
pub use status::{ServerStatus, Status, WorkerStatus, status};
pub use store::{install, is_installed, uninstall};
pub use task::{Json, MAX_ARGUMENT_BYTES, MAX_NAME_BYTES, NewTask, State, Task, Work};
pub use worker::Worker;
