//! PostgreSQL servers: settings as libpq reads them, TLS, SQL sessions, COPY and replication.

pub mod copy;
mod driver;
mod locks;
mod passfile;
pub mod replication;
mod session;
mod settings;
mod values;

pub use locks::{LOCK_TIMEOUT, describe_sessions, lock_table};
pub use session::{DISPLAY_SETTINGS, Session};
pub use settings::Settings;
