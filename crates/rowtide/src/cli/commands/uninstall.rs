use rowtide::Result;

use crate::cli::Context;
use crate::cli::output::say;

/// Remove everything that rowtide has put into the database, history included
#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments, context: &Context) -> Result<()> {
    rowtide::uninstall(&mut context.connect()?)?;
    say!("Nothing of rowtide's is left in the database.")
}
