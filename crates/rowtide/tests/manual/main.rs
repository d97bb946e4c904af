//! The manual says what is true, and the Debian package works.

// Included so that commands can be parsed without being run.
#[expect(dead_code)]
#[path = "../../src/cli/mod.rs"]
mod cli;

mod commands;
mod guides;
mod links;
mod package;
mod page;
mod reader;
mod reference;
mod tsql_guides;
