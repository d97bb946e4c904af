use rowtide::health::{Finding, Level};
use rowtide::time::parse_span;
use rowtide::{Error, Result, doctor, tsql};

use crate::cli::Context;
use crate::cli::output::{ReportFormat, count, print_json, printable, say};

/// Check settings, rights, slots, triggers, load and retention, and print the fix for what is wrong
///
/// It changes nothing. It fails if it finds a problem, and not for a warning.
#[derive(clap::Args)]
pub struct Arguments {
    /// How long a transaction may stay open [default: 10m]
    #[arg(long, value_name = "SECONDS")]
    long_transaction: Option<String>,
    #[arg(long, default_value = "text")]
    format: ReportFormat,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let limit = arguments.long_transaction.as_deref().map_or(Ok(doctor::LONG_TRANSACTION), parse_span)?;
    let findings = match context.location()?.into() {
        tsql::Backend::Folder(folder) if folder.is_dir() => {
            let mut all = Vec::new();
            for (name, location) in tsql::Server::open(tsql::Backend::Folder(folder))?.databases()? {
                let of_database =
                    |found: Finding| Finding { topic: format!("{name}: {}", found.topic), ..found };
                all.extend(doctor::examine(&location, limit)?.into_iter().map(of_database));
            }
            all
        }
        _ => doctor::examine(&context.location()?, limit)?,
    };
    report(&findings, arguments.format)
}

/// Prints the findings, and fails if any is a problem.
pub fn report(findings: &[Finding], format: ReportFormat) -> Result<()> {
    match format {
        ReportFormat::Json => print_json(&findings)?,
        ReportFormat::Text => findings.iter().try_for_each(print)?,
    }
    match findings.iter().filter(|finding| finding.level == Level::Problem).count() {
        0 => Ok(()),
        problems => Err(Error::failed(format!("found {}", count(problems as i64, "problem")))),
    }
}

fn print(Finding { level, topic, text, fix }: &Finding) -> Result<()> {
    say!("{:8} {}: {}", level.name(), printable(topic), printable(text))?;
    fix.iter().try_for_each(|fix| say!("{:8} fix: {}", "", printable(fix)))
}
