//! The `rowtide` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;
use rowtide::ErrorKind;

fn main() -> ExitCode {
    match cli::Arguments::parse().run() {
        Err(error) if error.kind() != ErrorKind::OutputClosed => {
            let lines: Vec<_> = error.to_string().lines().map(cli::output::printable).collect();
            eprintln!("error: {}", lines.join("\n"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
