//! SQL Server's Change Data Capture, for PostgreSQL and SQLite.
//!
//! Whatever the `rowtide` command does, this library does. Every call blocks.
//!
//! ```
//! use rowtide::capture::read::{self, AllFilter, Window};
//! use rowtide::capture::{self, EnableOptions, jobs};
//! use rowtide::{Location, Operation, Stop, Value};
//!
//! # let file = tempfile::NamedTempFile::new()?;
//! # let url = file.path().to_str().unwrap();
//! // A postgres:// URL, or the path of a SQLite file.
//! let mut db = url.parse::<Location>()?.connect()?;
//! db.batch("CREATE TABLE orders (id integer PRIMARY KEY, status text)")?;
//! capture::enable(&mut db, &["orders"], &EnableOptions::default())?;
//!
//! // Any program may write, whether or not rowtide is running.
//! db.batch("INSERT INTO orders VALUES (7, 'new'); UPDATE orders SET status = 'paid'")?;
//!
//! jobs::capture_once(&mut db, &Stop::default())?;
//! let selected = read::select(&mut db, &Window::default())?;
//! let mut seen = Vec::new();
//! read::all_changes(&mut db, &selected.selections, AllFilter::All, |_instance, change| {
//!     seen.push((change.operation, change.values[1].clone()));
//!     Ok(())
//! })?;
//! assert_eq!(seen, [(Operation::Insert, Value::from("new")), (Operation::AfterUpdate, "paid".into())]);
//!
//! // The next read goes on from `selected.to.increment()`.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod config;
pub mod doctor;
pub mod endpoint;
pub mod health;
pub mod jobs;
mod lifecycle;
pub mod queue;
pub mod service;
mod status;
pub mod syncs;
pub mod time;
mod web;

pub use lifecycle::{adopt, uninstall};
pub use rowtide_capture as capture;
pub use rowtide_db::state::servers;
pub use rowtide_db::{Connection, Engine, Error, ErrorKind, Location, Remote, Result, Stop, catalog};
pub use rowtide_model::{Change, Lsn, Operation, TableName, UpdateMask, Value};
pub use rowtide_sqlserver as sqlserver;
pub use rowtide_sync as sync;
pub use rowtide_tracking as tracking;
pub use rowtide_tsql as tsql;
pub use status::{Status, status};
