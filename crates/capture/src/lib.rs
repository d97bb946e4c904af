//! Change Data Capture for PostgreSQL and SQLite.
