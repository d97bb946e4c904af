use rowtide::sync::{self, Difference, Flaw, Job, Verdict, Verification};
use rowtide::{Connection, Error, ErrorKind, Result, Stop};

use crate::cli::output::{count, printable, say};
use crate::cli::{Context, stop_on_signal};

/// Compare tables with a target's, while writes go on. Fails if any row differs
#[derive(clap::Args)]
pub struct Arguments {
    /// Tables or patterns [default: all that are synced to the target]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The target
    #[arg(long, value_name = "URL|FILE", required_unless_present = "name")]
    to: Option<String>,
    /// Only this sync's tables
    #[arg(long)]
    name: Option<String>,
    /// A table or pattern that the patterns leave out
    #[arg(long, value_name = "TABLE")]
    exclude: Vec<String>,
    /// Mend the rows that differ, and remove those that the source lacks
    #[arg(long)]
    repair: bool,
    /// For a SQL Server: the database that keeps the sync [default: the target]
    #[arg(long, value_name = "URL|FILE")]
    state: Option<String>,
    /// The most differing rows to list
    #[arg(long, default_value_t = 1000)]
    limit: u64,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let (mut db, mut from) = context.sync_home(arguments.to.as_deref(), arguments.state.as_deref())?;
    let stop = stop_on_signal()?;
    let mut target = arguments.to.as_deref().map(str::parse).transpose()?;
    if let Some(name) = &arguments.name {
        let job = Job::stored(&mut db, name, target)?.reading(from)?;
        (target, from) = (Some(job.target), job.server);
    }
    let verification = Verification {
        from,
        tables: arguments.tables,
        exclude: arguments.exclude,
        target: target.expect("the parser asks for a target or a name"),
        sync: arguments.name,
        mask_key: None,
    };
    let mut verdicts = compare(&mut db, &verification, arguments.limit, &stop)?;
    if arguments.repair && differing(&verdicts) > 0 {
        sync::repair(&mut db, &verification, &verdicts, &stop)?;
        say!("Repaired {}.", count(differing(&verdicts), "row"))?;
        verdicts = compare(&mut db, &verification, arguments.limit, &stop)?;
    }
    match differing(&verdicts) {
        0 => Ok(()),
        rows => Err(Error::failed(format!("the target differs in {}", count(rows, "row")))
            .fix("if the sync is only behind, run it; else add --repair")),
    }
}

fn differing(verdicts: &[Verdict]) -> i64 {
    verdicts.iter().map(|verdict| verdict.differing as i64).sum()
}

fn compare(
    db: &mut Connection,
    verification: &Verification,
    limit: u64,
    stop: &Stop,
) -> Result<Vec<Verdict>> {
    let mut seen = 0;
    let verdicts = sync::verify(db, verification, stop, |difference| {
        seen += 1;
        if seen <= limit { unless_closed(print_difference(&difference)) } else { Ok(()) }
    })?;
    unless_closed(verdicts.iter().try_for_each(print_verdict)).map(|()| verdicts)
}

/// The exit code must tell the truth after `| head`, too.
fn unless_closed(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if error.kind() == ErrorKind::OutputClosed { Ok(()) } else { Err(error) })
}

fn print_difference(Difference { table, key, flaw }: &Difference) -> Result<()> {
    let key = key.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ");
    let flaw = match flaw {
        Flaw::Missing => "missing in the target".into(),
        Flaw::Extra => "only in the target".into(),
        Flaw::Values(columns) => format!("differs in {}", columns.join(", ")),
    };
    say!("{}", printable(format!("{table} {key}: {flaw}")))
}

pub fn print_verdict(verdict: &Verdict) -> Result<()> {
    let Verdict { table, rows, differing, in_flight, .. } = verdict;
    let outcome = if *differing == 0 { "equal".into() } else { format!("{differing} wrong") };
    let moving = if *in_flight == 0 { String::new() } else { format!(", {in_flight} being written") };
    say!("{}: {}, {outcome}{moving}", printable(table.to_string()), count(*rows as i64, "row"))
}
