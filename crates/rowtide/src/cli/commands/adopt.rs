use rowtide::Result;
use rowtide_db::state::{binding, installed_parts};

use crate::cli::Context;
use crate::cli::output::say;

/// Let jobs run in a restored, moved or promoted database
#[derive(clap::Args)]
pub struct Arguments {
    /// The original is out of service for good: let its targets take this database as their source
    #[arg(long)]
    replaces_original: bool,
    /// The database was restored, although nothing in it shows that
    #[arg(long)]
    restored: bool,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let mut db = context.connect()?;
    if arguments.restored && !installed_parts(&mut db)?.is_empty() {
        binding::unbind(&mut db)?;
    }
    match rowtide::adopt(&mut db, arguments.replaces_original)? {
        true => say!("Adopted. History is kept and ends in a gap, so consumers must reload."),
        false => say!("This database is the original, so there is nothing to adopt."),
    }
}
