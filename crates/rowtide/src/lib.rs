//! SQL Server's Change Data Capture, for PostgreSQL and SQLite.

pub use rowtide_capture as capture;
pub use rowtide_db::{Connection, Engine, Error, ErrorKind, Location, Result, Stop};
pub use rowtide_model::{Change, Lsn, Operation, TableName, UpdateMask, Value};
pub use rowtide_tracking as tracking;
