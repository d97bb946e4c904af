//! The subcommands of `rowtide sync`.

use jiff::SignedDuration;
use rowtide::Result;
use rowtide::sync::{self, Finished, Job, Phase, Status, TableProgress};

use crate::cli::output::{ReportFormat, count, print_json, printable, say, table};
use crate::cli::{Context, stop_on_signal};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show each sync, its lag, and the time left before it loses history
    List {
        #[arg(long, default_value = "text")]
        format: ReportFormat,
    },
    /// Stop delivering, until `resume`
    Pause {
        /// The sync
        name: String,
    },
    /// Go on after a pause
    Resume {
        /// The sync
        name: String,
    },
    /// Have tables copied anew. Rows that the source lacks are removed, whoever wrote them
    Reload {
        /// The sync
        name: String,
        /// The tables to copy [default: all]
        #[arg(value_name = "TABLE")]
        tables: Vec<String>,
    },
    /// Show the rows that the target has rejected
    DeadLetters {
        /// The sync
        name: String,
        /// json has the rows too
        #[arg(long, default_value = "text")]
        format: ReportFormat,
        /// Forget them, so that the target stays without them
        #[arg(long, conflicts_with = "format")]
        discard: bool,
    },
    /// Have the dead letters delivered again
    Replay {
        /// The sync
        name: String,
    },
    /// End a move: drain, verify, advance the target's sequences, and remove the sync
    Finish {
        /// The sync
        name: String,
        /// The target with its password [default: the stored URL]
        #[arg(long, value_name = "URL|FILE")]
        to: Option<String>,
    },
    /// Remove a sync, or some of its tables. The target keeps its tables
    Remove {
        /// The sync
        name: String,
        /// The tables to take out [default: the whole sync]
        #[arg(value_name = "TABLE")]
        tables: Vec<String>,
    },
}

pub fn run(action: Action, context: &Context, state: Option<&str>) -> Result<()> {
    let to = if let Action::Finish { to, .. } = &action { to.as_deref() } else { None };
    let (db, server) = &mut context.sync_home(to, state)?;
    match action {
        Action::List { format: ReportFormat::Json } => print_json(&sync::list(db)?),
        Action::List { .. } => match &sync::list(db)?[..] {
            [] => say!("There are no syncs."),
            syncs => print(syncs),
        },
        Action::Pause { name } => sync::pause(db, &name).and_then(|()| say!("Paused {name}.")),
        Action::Resume { name } => sync::resume(db, &name).and_then(|()| say!("Resumed {name}.")),
        Action::Reload { name, tables } => {
            sync::reload(db, &name, &tables)?;
            say!("{name} will reload: now if it is running, and else at its next start.")
        }
        Action::DeadLetters { name, discard: true, .. } => {
            say!("Discarded {}.", count(sync::dead_letters::discard(db, &name)? as i64, "dead letter"))
        }
        Action::DeadLetters { name, format, .. } => super::dead_letters::print(db, &name, format),
        Action::Replay { name } => {
            let letters = count(sync::dead_letters::replay(db, &name)? as i64, "dead letter");
            say!("{name} will replay {letters}: now if it is running, and else at its next start.")
        }
        Action::Remove { name, tables } => {
            sync::remove(db, &name, &tables)?;
            say!("Removed. The target keeps its tables.")
        }
        Action::Finish { name, to } => {
            let job = Job::stored(db, &name, to.as_deref().map(str::parse).transpose()?)?;
            let job = rowtide::syncs::with_queue(job.reading(server.take())?);
            print_finished(&sync::finish(db, &job, &stop_on_signal()?)?)
        }
    }
}

fn print_finished(finished: &Finished) -> Result<()> {
    finished.verdicts.iter().try_for_each(super::verify::print_verdict)?;
    finished.sequences.iter().try_for_each(|sequence| say!("Advanced {}.", printable(sequence)))?;
    finished.left_behind.iter().try_for_each(|table| say!("Not copied: {}", printable(table)))?;
    say!("Finished, and removed the sync. It copied no indexes, defaults, constraints, triggers or grants.")
}

pub fn print(syncs: &[Status]) -> Result<()> {
    let row = |sync: &Status| {
        let left = |seconds: i64| SignedDuration::from_mins(seconds / 60);
        vec![
            sync.name.clone(),
            format!("{:?}", sync.state).to_lowercase(),
            format!("{} from {}", sync.mode.name(), sync.feed.name()),
            sync.tables.len().to_string(),
            sync.lag_seconds.map_or("unknown".into(), |seconds| format!("{seconds:.1} s")),
            sync.seconds_left.map_or(String::new(), |seconds| format!("{:#}", left(seconds))),
            sync.target.clone(),
        ]
    };
    say!(
        "{}",
        table(&["SYNC", "STATE", "MODE", "TABLES", "LAG", "TIME LEFT", "TARGET"], syncs.iter().map(row))
    )?;
    for sync in syncs {
        for TableProgress { table, phase, rows_copied, .. } in &sync.tables {
            let verb = if *phase == Phase::Reloading { "reloading" } else { "copying" };
            if let Some(rows) = rows_copied {
                say!("{}: {verb} {}, {} so far", sync.name, printable(table), count(*rows as i64, "row"))?;
            }
        }
        sync.problems
            .iter()
            .try_for_each(|problem| say!("problem: {}: {}", sync.name, printable(problem)))?;
    }
    Ok(())
}
