//! The `rowtide` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;

/// Rows are many small values, often freed by another thread than made them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::Arguments::parse().run()
}
