use rowtide::capture::{self, find_instances, jobs};
use rowtide::{Lsn, Result, tracking};

use crate::cli::output::{count, printable, say};
use crate::cli::{Context, stop_on_signal};

/// Delete the changes that are past their retention, now
#[derive(clap::Args)]
pub struct Arguments {
    /// The table or instance whose low-water mark to move
    #[arg(requires = "low_water_mark")]
    table: Option<String>,
    /// Delete below this transaction's LSN, whatever the retention and whoever has yet to read it
    #[arg(long, value_name = "LSN", requires = "table")]
    low_water_mark: Option<Lsn>,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let (mut db, stop) = (context.connect()?, stop_on_signal()?);
    let mut cleaned = jobs::Cleaned::default();
    if let Some(table) = &arguments.table {
        let threshold = jobs::job(&mut db, jobs::JobKind::Cleanup)?.threshold;
        for instance in find_instances(&mut db, table)? {
            cleaned.change_rows +=
                jobs::clean_up_instance(&mut db, &instance, arguments.low_water_mark, threshold, &stop)?;
        }
    } else {
        if tracking::settings(&mut db)?.is_none() || capture::is_installed(&mut db)? {
            cleaned = jobs::clean_up(&mut db, &stop)?;
        }
        for table in tracking::cleanup(&mut db, &stop)? {
            cleaned.change_rows += table.removed;
            cleaned.waiting_for.extend(table.waits_for.filter(|name| !cleaned.waiting_for.contains(name)));
        }
    }
    say!("Deleted {}.", count(cleaned.change_rows as i64, "change row"))?;
    cleaned
        .waiting_for
        .iter()
        .try_for_each(|name| say!("Kept older changes for {}, which has not read them.", printable(name)))
}
