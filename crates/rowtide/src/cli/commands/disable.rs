use rowtide::sqlserver::cdc;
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
    let disabled: Vec<_> = match context.connect_to_sql_server()? {
        Some(mut server) => {
            let instances = cdc::select(&mut server, &arguments.tables)?;
            cdc::disable(&mut server, &instances)?;
            instances.into_iter().map(|instance| (instance.table, instance.name)).collect()
        }
        None => {
            let db = &mut context.connect()?;
            let instances = if arguments.all {
                capture::disable_all(db)?
            } else {
                capture::disable(db, &arguments.tables)?
            };
            instances.into_iter().map(|instance| (instance.source, instance.name)).collect()
        }
    };
    if disabled.is_empty() {
        say!("No table was captured.")?;
    }
    disabled
        .iter()
        .try_for_each(|(table, instance)| say!("{}", printable(format!("Disabled {table} ({instance})."))))
}
