use rowtide::Result;
use rowtide::capture::jobs::{self, JobKind, Totals};

use crate::cli::output::{count, say};
use crate::cli::{Context, stop_on_signal};

/// Run the capture and cleanup jobs. A second process stands by, and takes over
#[derive(clap::Args)]
pub struct Arguments {
    /// Capture up to the log's present end and exit, even if the job is stopped
    #[arg(long)]
    once: bool,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let (mut db, stop) = (context.connect()?, stop_on_signal()?);
    if arguments.once {
        return match jobs::capture_once(&mut db, &stop)? {
            Some(totals) => report(totals),
            None => say!("The process that is capturing has reached the end of the log."),
        };
    }
    let job = jobs::job(&mut db, JobKind::Capture)?;
    match &job.schedule {
        _ if !job.is_started => tracing::info!("the capture job is stopped; waiting for `rowtide job start`"),
        Some(schedule) => tracing::info!("the capture job runs at '{schedule}'"),
        None if !job.continuous => return report(jobs::scan(&mut db, job.maxtrans, job.maxscans, &stop)?),
        None => {}
    }
    drop(db);
    rowtide::jobs::run(&context.location()?, &stop)
}

fn report(totals: Totals) -> Result<()> {
    say!("Captured {} in {}.", count(totals.changes, "change"), count(totals.transactions, "transaction"))
}
