//! `rowtide changes` on a SQL Server.

use std::io::{BufWriter, Write, stdout};
use std::time::Duration;

use jiff::tz::TimeZone;
use rowtide::sqlserver::cdc::{self, Images, Instance, Range, Relation, Start, Watch};
use rowtide::sqlserver::{Server, Url};
use rowtide::{Error, ErrorKind, Lsn, Result, Stop};

use super::Arguments;
use crate::cli::change_printer::ChangePrinter;
use crate::cli::output::{RowFormat, printable};
use crate::cli::stop_on_signal;

const POLL: Duration = Duration::from_millis(250);

pub fn run(arguments: &Arguments, url: &Url) -> Result<()> {
    let server = &mut Server::connect(url)?;
    if let Some(version) = arguments.version {
        return crate::cli::commands::tracked_changes::print_from_server(
            server,
            &arguments.tables,
            version,
            arguments.format,
        );
    }
    cdc::require_enabled(server)?;
    if arguments.format == RowFormat::Table || arguments.since.is_some() || arguments.until.is_some() {
        cdc::require_known_times(server)?;
    }
    let stop = if arguments.follow { stop_on_signal()? } else { Stop::default() };
    let mut to = end(arguments, server, &stop)?;
    let mut instances = cdc::select(server, &arguments.tables)?;
    instances.dedup_by_key(|instance| instance.table_id);
    let mut clock_server = Server::connect(url)?;
    let times = Box::new(move |lsn| cdc::time_of(&mut clock_server, lsn));
    let out = BufWriter::with_capacity(1 << 16, stdout().lock());
    let mut printer = ChangePrinter::with_times(out, arguments.format, times, !arguments.names_one_table());
    printer.begin(&instances.iter().collect::<Vec<_>>(), arguments.net)?;
    let mut ranges = first_ranges(arguments, server, instances, to)?;
    loop {
        print(arguments, server, &ranges, &mut printer)?;
        let last = to;
        while arguments.follow && to == last && !stop.is_requested() {
            stop.sleep(POLL);
            to = cdc::max_lsn(server)?;
        }
        if to == last {
            return Ok(());
        }
        let from = cdc::next_lsn(server, last)?;
        ranges.iter_mut().for_each(|range| (range.from, range.to) = (from.max(range.from), to));
    }
}

/// The last LSN to read. With none given, that is past all that has committed.
fn end(arguments: &Arguments, server: &mut Server, stop: &Stop) -> Result<Lsn> {
    if let Some(to) = arguments.to {
        let max = cdc::max_lsn(server)?;
        let beyond =
            || Error::new(ErrorKind::OutOfRange, format!("--to {to} is above the maximum LSN, {max}"));
        return (to <= max).then_some(to).ok_or_else(beyond);
    }
    let pulse = Watch::default().await_present(server, stop)?;
    pulse.stall.iter().for_each(|stall| eprintln!("note: {stall}, so newer changes may be waiting."));
    match &arguments.until {
        Some(text) => Ok(lsn_at(server, Relation::LastUntil, text)?.unwrap_or_default()),
        None => Ok(pulse.max_lsn),
    }
}

fn lsn_at(server: &mut Server, relation: Relation, text: &str) -> Result<Option<Lsn>> {
    let now = server.clock()?.now.to_zoned_datetime(TimeZone::system());
    cdc::lsn_at(server, relation, rowtide::time::parse_moment(text, &now)?)
}

fn first_ranges(
    arguments: &Arguments,
    server: &mut Server,
    instances: Vec<Instance>,
    to: Lsn,
) -> Result<Vec<Range>> {
    let since = match &arguments.since {
        Some(text) => {
            Some(lsn_at(server, Relation::FirstSince, text)?.map_or_else(|| cdc::next_lsn(server, to), Ok)?)
        }
        None => None,
    };
    let mut ranges = Vec::new();
    for instance in instances {
        let Start::At { min, .. } = instance.start else {
            instance.require_kept(server, Lsn::ZERO)?;
            continue;
        };
        if arguments.from.is_none() && since.is_some_and(|since| since <= min) {
            eprintln!(
                "note: the changes of {} are kept only from {min} on.",
                printable(instance.table.to_string())
            );
        }
        let from = arguments.from.unwrap_or(since.unwrap_or(min).max(min));
        if arguments.from.is_some() && from > cdc::next_lsn(server, to)? {
            return Err(Error::new(
                ErrorKind::OutOfRange,
                format!("--from {from} is above the range's end, {to}"),
            ));
        }
        ranges.push(Range { instance, from, to, key: arguments.key.clone() });
    }
    Ok(ranges)
}

/// SQL Server refuses an empty range, which is what an idle poll has.
fn print(
    arguments: &Arguments,
    server: &mut Server,
    ranges: &[Range],
    printer: &mut ChangePrinter<impl Write>,
) -> Result<()> {
    let ranges = cdc::with_changes(server, ranges)?;
    if arguments.net {
        for range in ranges {
            cdc::net_changes(server, range, arguments.net_filter().name(), |change| {
                printer.print(&range.instance, change)
            })?;
        }
    } else {
        let images = if arguments.old || arguments.format == RowFormat::Table {
            Images::All
        } else {
            Images::NewAndDeleted
        };
        cdc::all_changes(server, &ranges, images, |instance, change| printer.print(instance, change))?;
    }
    printer.flush()
}
