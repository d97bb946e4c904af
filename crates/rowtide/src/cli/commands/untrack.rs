use rowtide::{Result, sqlserver, tracking};

use crate::cli::Context;
use crate::cli::output::{printable, say};

/// Stop tracking tables, and forget their changes
#[derive(clap::Args)]
pub struct Arguments {
    /// Tables, or patterns such as 'sales.*'
    #[arg(value_name = "TABLE", required = true)]
    tables: Vec<String>,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let ended = match context.connect_to_sql_server()? {
        Some(mut server) => sqlserver::tracking::untrack(&mut server, &arguments.tables)?,
        None => tracking::untrack_all(&mut context.connect()?, &arguments.tables)?,
    };
    if ended.is_empty() {
        say!("None of these tables is tracked.")?;
    }
    ended.iter().try_for_each(|name| say!("{} is no longer tracked.", printable(name.to_string())))
}
