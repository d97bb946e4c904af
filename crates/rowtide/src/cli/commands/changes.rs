mod sql_server;

use std::io::{BufWriter, stdout};

use rowtide::capture::jobs::{self, CatchUp};
use rowtide::capture::read::{self, AllFilter, Edge, NetFilter, Selected, Window};
use rowtide::{Connection, Error, Lsn, Result, Stop};

use crate::cli::change_printer::ChangePrinter;
use crate::cli::output::{RowFormat, printable};
use crate::cli::{Context, moment, stop_on_signal};

/// Print changes, after capturing what is waiting in the log
#[derive(clap::Args)]
pub struct Arguments {
    /// Tables, patterns or instance names [default: all]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// Start at this LSN [default: as far back as history is unbroken]
    #[arg(long, value_name = "LSN", conflicts_with = "since")]
    from: Option<Lsn>,
    /// Start at this time, such as 15m, yesterday or '2026-03-31 14:30'
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// End with this LSN
    #[arg(long, value_name = "LSN", conflicts_with_all = ["until", "follow"])]
    to: Option<Lsn>,
    /// End at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with = "follow")]
    until: Option<String>,
    /// One change for each key: what the range came to
    #[arg(long)]
    net: bool,
    /// With --net: say which columns each update changed
    #[arg(long, requires = "net")]
    mask: bool,
    /// With --net: give inserts and updates alike as operation 5
    #[arg(long, requires = "net", conflicts_with = "mask")]
    merge: bool,
    /// Also the row before each update
    #[arg(long, conflicts_with = "net")]
    old: bool,
    /// Only the row with this key; repeat it for a key of several columns
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    key: Vec<String>,
    /// Keep printing changes as they are committed
    #[arg(long, short)]
    follow: bool,
    /// Of one tracked table: the rows that changed after this version, as they are now
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["from", "since", "to", "until", "net", "old", "key", "follow"])]
    version: Option<i64>,
    #[arg(long, default_value = "table")]
    format: RowFormat,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    if let Some(url) = context.sql_server_or(None)? {
        return sql_server::run(&arguments, &url);
    }
    let mut db = context.connect()?;
    if let Some(version) = arguments.version {
        return super::tracked_changes::print(&mut db, &arguments.tables, version, arguments.format);
    }
    let window = arguments.window(&mut db)?;
    if arguments.to.is_none() {
        catch_up(&mut db)?;
    }
    let out = BufWriter::with_capacity(1 << 16, stdout().lock());
    let mut printer =
        ChangePrinter::new(out, arguments.format, context.location()?, !arguments.names_one_table());
    if !arguments.follow {
        let selected = read::select(&mut db, &window)?;
        return arguments.print(&mut db, &selected, &mut printer);
    }
    let (stop, _jobs) = (stop_on_signal()?, jobs::in_background(context.location()?));
    read::follow(&mut db, &window, &stop, |db, selected| arguments.print(db, selected, &mut printer))
}

fn catch_up(db: &mut Connection) -> Result<()> {
    let note = match jobs::catch_up(db, &Stop::default())? {
        CatchUp::Current | CatchUp::NotAllowed => return Ok(()),
        CatchUp::JobHeldBack => {
            "the capture job is stopped or scheduled, so newer changes may be waiting. `rowtide capture --once` gets them."
        }
        CatchUp::Passive => {
            "this database is a copy, so newer changes are not captured until `rowtide adopt`."
        }
    };
    eprintln!("note: {note}");
    Ok(())
}

impl Arguments {
    fn names_one_table(&self) -> bool {
        matches!(&self.tables[..], [table] if !table.contains(['*', '?']))
    }

    fn net_filter(&self) -> NetFilter {
        match () {
            () if self.merge => NetFilter::AllWithMerge,
            () if self.mask || self.format == RowFormat::Table => NetFilter::AllWithMask,
            () => NetFilter::All,
        }
    }

    fn window(&self, db: &mut Connection) -> Result<Window> {
        let mut edge = |lsn: Option<Lsn>, time: &Option<String>| match time {
            Some(text) => moment(db, text).map(|time| Some(Edge::Time(time))),
            None => Ok(lsn.map(Edge::Lsn)),
        };
        let (start, end) = (edge(self.from, &self.since)?, edge(self.to, &self.until)?);
        if matches!((start, end), (Some(Edge::Time(since)), Some(Edge::Time(until))) if since > until) {
            return Err(Error::invalid("--since is later than --until").fix("swap them"));
        }
        Ok(Window {
            tables: self.tables.clone(),
            start,
            end,
            key: Some(self.key.clone()).filter(|key| !key.is_empty()),
        })
    }

    fn print(
        &self,
        db: &mut Connection,
        selected: &Selected,
        printer: &mut ChangePrinter<impl std::io::Write>,
    ) -> Result<()> {
        selected.notices.iter().for_each(|notice| eprintln!("note: {}", printable(notice)));
        let is_for_people = self.format == RowFormat::Table;
        let instances = selected.selections.iter().map(|selection| &selection.instance).chain(&selected.idle);
        printer.begin(&instances.collect::<Vec<_>>(), self.net)?;
        if self.net {
            for selection in &selected.selections {
                read::net_changes(db, selection, self.net_filter(), |change| {
                    printer.print(&selection.instance, change)
                })?;
            }
        } else {
            let filter = if self.old || is_for_people { AllFilter::AllUpdateOld } else { AllFilter::All };
            read::all_changes(db, &selected.selections, filter, |instance, change| {
                printer.print(instance, change)
            })?;
        }
        printer.flush()
    }
}
