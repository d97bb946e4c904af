//! Capture as its users see it: on both engines, and what is particular to SQLite.

mod bad_input;
mod cleanup;
mod commands;
mod enabling;
mod formats;
mod job;
mod migrations;
mod model;
mod net_changes;
mod output;
mod patterns;
mod ranges;
mod rows;
mod sqlite;
mod support;
