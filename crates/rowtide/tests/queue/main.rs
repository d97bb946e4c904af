//! The task queue, through the `rowtide` binary and the library.

mod bad_input;
mod bloat;
mod changes;
mod copies;
mod counts;
mod handlers;
mod keys;
mod leases;
mod passwords;
mod procedures;
mod programs;
mod rights;
mod schedules;
mod stress;
mod support;
mod task_files;
mod tsql;
mod wake_ups;
