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

/// For a session that stores large values in tables of our own. The default method is many times slower.
pub const COMPRESS_QUICKLY: &str = "SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY (enumvals)";
