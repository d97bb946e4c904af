//! How rowtide reaches a database, and the state that its parts share there.
//!
//! - [`Location`] is what `--db` names; [`Connection`] runs SQL on either engine.
//! - [`catalog`] finds tables and describes them.
//! - [`state`] keeps format versions, the binding to one database, leases, consumers' positions
//!   and linked servers. A [`Remote`] is where one of those points; [`tds`] reaches SQL Server.
//!
//! Everything blocks. From async code, call it on a blocking thread.

pub mod bulk;
pub mod catalog;
mod connection;
mod engine;
mod error;
mod location;
pub mod postgres;
pub mod random;
mod remote;
mod retry;
mod row;
mod schedule;
pub mod sqlite;
pub mod state;
mod stop;
pub mod tds;
mod tls;

pub use connection::{Connection, Sql};
pub use engine::{Engine, quote};
pub use error::{Error, ErrorKind, Result};
pub use location::Location;
pub use remote::{Remote, without_password};
pub use retry::{Backoff, Retries};
pub use row::{FromRow, FromValue};
pub use rowtide_model::Value;
pub use schedule::Schedule;
pub use stop::{BackgroundThread, Stop};

/// Statement parameters, from anything that converts to a [`Value`].
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::Value::from($value)),*] };
}
