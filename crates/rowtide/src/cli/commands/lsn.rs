use clap::builder::PossibleValuesParser;
use rowtide::capture::read::{self, TimeRelation};
use rowtide::capture::{find_instances, is_installed};
use rowtide::{Error, Lsn, Result};

use crate::cli::output::say;
use crate::cli::{Context, moment};

/// Look up LSNs and their times, as the sys.fn_cdc_* functions do
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    question: Question,
}

#[derive(clap::Subcommand)]
enum Question {
    /// The least LSN that a range of this table or instance may start at
    Min {
        /// A table or an instance
        table: String,
    },
    /// The greatest LSN that has been captured
    Max,
    /// The LSN just above this one
    Increment {
        /// An LSN, as 0x and 20 hexadecimal digits
        lsn: Lsn,
    },
    /// The LSN just below this one
    Decrement {
        /// An LSN, as 0x and 20 hexadecimal digits
        lsn: Lsn,
    },
    /// When this transaction committed
    Time {
        /// An LSN, as 0x and 20 hexadecimal digits
        lsn: Lsn,
    },
    /// The transaction at or next to a time
    At {
        /// A time, such as 15m, yesterday or '2026-03-31 14:30'
        time: String,
        #[arg(long, default_value = TimeRelation::LargestLessThanOrEqual.name(), ignore_case = true)]
        #[arg(value_parser = PossibleValuesParser::new(TimeRelation::ALL.map(TimeRelation::name)))]
        relation: String,
    },
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let none =
        || Error::invalid("no captured transaction matches").fix("see `rowtide inspect lsn_time_mapping`");
    let connect = || {
        let mut db = context.connect()?;
        // This is what refuses a newer format.
        is_installed(&mut db)?;
        read::max_lsn(&mut db).map(|max| (db, max))
    };
    match arguments.question {
        Question::Min { table } => say!("{}", find_instances(&mut context.connect()?, &table)?[0].start_lsn),
        Question::Max => say!("{}", connect()?.1),
        Question::Increment { lsn } => say!("{}", lsn.increment()),
        Question::Decrement { lsn } => say!("{}", lsn.decrement()),
        Question::Time { lsn } => {
            say!("{}", read::map_lsn_to_time(&mut connect()?.0, lsn)?.ok_or_else(none)?)
        }
        Question::At { time, relation } => {
            let relation =
                TimeRelation::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(&relation));
            let mut db = connect()?.0;
            let time = moment(&mut db, &time)?;
            say!(
                "{}",
                read::map_time_to_lsn(&mut db, relation.expect("clap has checked the name"), time)?
                    .ok_or_else(none)?
            )
        }
    }
}
