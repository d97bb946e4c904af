use rowtide::{Result, capture};

use crate::cli::Context;
use crate::cli::output::{printable, say};

/// Stop capturing tables, and drop their history
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Arguments {
    /// Tables, patterns or instance names
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Every table and pattern
    #[arg(long)]
    all: bool,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let mut db = context.connect()?;
    let disabled = if arguments.all {
        capture::disable_all(&mut db)?
    } else {
        capture::disable(&mut db, &arguments.tables)?
    };
    if disabled.is_empty() {
        say!("No table was captured.")?;
    }
    disabled.iter().try_for_each(|instance| {
        say!("{}", printable(format!("Disabled {} ({}).", instance.source, instance.name)))
    })
}
