use rowtide::Result;

use crate::cli::Context;
use crate::cli::output::say;

/// Let jobs run in a restored, moved or promoted database
#[derive(clap::Args)]
pub struct Arguments {
    /// The original is out of service for good: let its targets take this database as their source
    #[arg(long)]
    replaces_original: bool,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    match rowtide::adopt(&mut context.connect()?, arguments.replaces_original)? {
        true => say!("Adopted. History is kept and ends in a gap, so consumers must reload."),
        false => say!("This database is the original, so there is nothing to adopt."),
    }
}
