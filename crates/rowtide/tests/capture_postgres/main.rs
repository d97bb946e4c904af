//! Capture on PostgreSQL, through the real binary and `psql`.

mod backlog;
mod bad_input;
mod columns;
mod connections;
mod dependants;
mod functions;
mod log;
mod metadata;
mod migrations;
mod partitions;
mod plans;
mod processes;
mod random_ddl;
mod restores;
mod rights;
mod slot;
mod support;
mod tables;
mod truncate;
mod types;
