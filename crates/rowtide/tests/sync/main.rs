//! `rowtide sync` and `rowtide verify`, between real databases.

mod bad_input;
mod config;
mod constraints;
mod crashes;
mod dead_letters;
mod drills;
mod first_copy;
mod folding;
mod gaps;
mod management;
mod many_tables;
mod modes;
mod rig;
mod rules;
mod schema_changes;
mod sql_server;
mod targets;
mod types;
mod verify;
