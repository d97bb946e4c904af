use std::path::PathBuf;

use clap::CommandFactory;
use rowtide::{Error, Result};

use crate::cli::{self, Context};

/// Write a man page for each command
#[derive(clap::Args)]
pub struct Arguments {
    /// Where they go, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments, _: &Context) -> Result<()> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(cli::Arguments::command(), &folder))
        .map_err(|error| Error::invalid(format!("cannot write to {}: {error}", folder.display())))
}
