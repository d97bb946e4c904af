use clap::CommandFactory;
use clap_complete::Shell;
use rowtide::Result;

use crate::cli::output::say;
use crate::cli::{self, Context};

/// Print a shell's script for completing commands and options
#[derive(clap::Args)]
pub struct Arguments {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments, _: &Context) -> Result<()> {
    // The generator panics if its output is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli::Arguments::command(), "rowtide", &mut script);
    say!("{}", String::from_utf8_lossy(&script).trim_end())
}
