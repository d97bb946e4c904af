//! Changes for a reader who may be slow: no statement is open while one is handed over.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rowtide_db::{Error, FromValue, Result, Value, quote};
use rowtide_model::{Change, Lsn, Operation, UpdateMask};

use super::{Calendar, Images, Instance, ORDER, changes_query};
use crate::{Server, sql};

/// The rows in memory, for all tables together.
const ROWS: usize = 5_000;
const LEAST_PAGE_ROWS: usize = 50;

/// Which changes of one instance to read. Both bounds are inclusive.
#[derive(Clone, Debug)]
pub struct Range {
    pub instance: Instance,
    pub from: Lsn,
    pub to: Lsn,
    /// Only the row with these key values, in key order.
    pub key: Vec<String>,
}

/// A change row's LSN, command id, seqval and operation, as they are stored.
type Place = (Lsn, i64, Lsn, i64);

struct Pages<'a> {
    range: &'a Range,
    /// With no end to its `WHERE`.
    query: String,
    rows: VecDeque<(Place, Change)>,
    /// Where the next page starts, unless it is the first.
    last: Option<Place>,
    is_drained: bool,
}

/// Those of the ranges that are not empty and may have changes, found in one round trip.
pub fn with_changes<'a>(server: &mut Server, ranges: &'a [Range]) -> Result<Vec<&'a Range>> {
    let ranges: Vec<_> = ranges.iter().filter(|range| range.from <= range.to).collect();
    if ranges.is_empty() {
        return Ok(ranges);
    }
    let lanes: Vec<_> = ranges.iter().map(|range| (&range.instance, range.from)).collect();
    // A range that cleanup has passed counts, so that reading it fails.
    let found: Vec<bool> = server.query(&sql::for_each_lane(&lanes, "binary(10)", |instance, from| {
        format!(
            "SELECT CASE WHEN EXISTS (SELECT 1 FROM {} WHERE __$start_lsn >= {from}) THEN 1
                         WHEN sys.fn_cdc_get_min_lsn({}) BETWEEN 0x00000000000000000001 AND {from} THEN 0 ELSE 1 END",
            instance.change_table(),
            sql::text(&instance.name),
        )
    }))?;
    Ok(ranges.into_iter().zip(found).filter_map(|(range, is_found)| is_found.then_some(range)).collect())
}

/// Visits the changes of all ranges in the order in which they were made.
pub fn all_changes(
    server: &mut Server,
    ranges: &[&Range],
    images: Images,
    mut visit: impl FnMut(&Instance, Change) -> Result<()>,
) -> Result<()> {
    let (calendar, size) = (Calendar::read(server)?, LEAST_PAGE_ROWS.max(ROWS / ranges.len().max(1)));
    let pages = ranges.iter().map(|range| Pages::new(range, size, images, &calendar));
    let mut pages = pages.collect::<Result<Vec<_>>>()?;
    let mut order = BinaryHeap::new();
    for (table, own) in pages.iter_mut().enumerate() {
        order.extend(own.peek(server, size)?.map(|place| Reverse((place, table))));
    }
    while let Some(Reverse((_, table))) = order.pop() {
        let own = &mut pages[table];
        let (_, change) = own.rows.pop_front().expect("it was peeked at");
        visit(&own.range.instance, change)?;
        order.extend(own.peek(server, size)?.map(|place| Reverse((place, table))));
    }
    Ok(())
}

impl<'a> Pages<'a> {
    fn new(range: &'a Range, size: usize, images: Images, calendar: &Calendar) -> Result<Pages<'a>> {
        let instance = &range.instance;
        let aliases: Vec<_> = instance.columns.iter().map(|it| quote(&it.column.name)).collect();
        let columns: Vec<_> = instance.columns.iter().zip(aliases.iter().map(String::as_str)).collect();
        let query = format!(
            "SELECT TOP ({size}) r.__$start_lsn, r.__$command_id, r.__$logged_seqval, r.__$logged_operation,
                    r.__$operation, r.__$update_mask, {}
             FROM ({}) r WHERE {}",
            values(instance),
            changes_query(instance, (range.from, range.to), &columns, images, calendar),
            key_condition(range)?,
        );
        Ok(Pages { range, query, rows: VecDeque::new(), last: None, is_drained: false })
    }

    fn peek(&mut self, server: &mut Server, size: usize) -> Result<Option<Place>> {
        if self.rows.is_empty() && !self.is_drained {
            self.read(server)?;
            self.is_drained = self.rows.len() < size;
        }
        Ok(self.rows.front().map(|(place, _)| *place))
    }

    fn read(&mut self, server: &mut Server) -> Result<()> {
        let bounds = self.last.iter().flat_map(|(lsn, command, seqval, operation)| {
            let columns =
                ["r.__$start_lsn", "r.__$command_id", "r.__$logged_seqval", "r.__$logged_operation"];
            let values = [lsn.to_string(), command.to_string(), seqval.to_string(), operation.to_string()];
            columns.map(String::from).into_iter().zip(values)
        });
        let query = format!("{} AND {} {ORDER}", self.query, sql::is_above(&bounds.collect::<Vec<_>>()));
        server.stream(&query, |mut row| {
            let rest = row.split_off(4);
            let place: Place = rowtide_db::FromRow::from_row(row)?;
            self.rows.push_back((place, change(place.0, Some(place.2), rest)?));
            Ok(())
        })?;
        self.range.instance.require_kept(server, self.last.map_or(self.range.from, |place| place.0))?;
        self.last = self.rows.back().map(|(place, _)| *place);
        Ok(())
    }
}

/// Visits what the range came to for each key. `filter` is the function's row filter option. The
/// changes count only if this succeeds, since cleanup may pass the range while it is read.
pub fn net_changes(
    server: &mut Server,
    range: &Range,
    filter: &str,
    mut visit: impl FnMut(Change) -> Result<()>,
) -> Result<()> {
    let Range { instance, from, to, .. } = range;
    if !instance.supports_net_changes {
        return Err(Error::invalid(format!("the instance {} has no net changes", instance.name))
            .fix("capture the table with a primary key or --index"));
    }
    let query = format!(
        "SELECT r.__$start_lsn, r.__$operation, r.__$update_mask, {} FROM cdc.{}({from}, {to}, {}) r
         WHERE {} ORDER BY r.__$start_lsn",
        values(instance),
        quote(&format!("fn_cdc_get_net_changes_{}", instance.name)),
        sql::text(filter),
        key_condition(range)?,
    );
    let outcome = server.stream(&query, |mut row| {
        let rest = row.split_off(1);
        visit(change(Lsn::from_value(row.remove(0))?, None, rest)?)
    });
    // The function's own complaint about a range is error 313, which speaks of too few arguments.
    instance.require_kept(server, *from).and(outcome)
}

fn values(instance: &Instance) -> String {
    let value = |it: &super::Captured| it.column.select(&format!("r.{}", quote(&it.column.name)));
    instance.columns.iter().map(value).collect::<Vec<_>>().join(", ")
}

fn key_condition(Range { instance, key, .. }: &Range) -> Result<String> {
    if !key.is_empty() && key.len() != instance.key.len() {
        let cause = format!("the key of {} has {} columns", instance.table, instance.key.len());
        return Err(Error::invalid(cause).fix("give --key once for each, in key order"));
    }
    let equal = |(&place, value): (&usize, &String)| {
        let column = &instance.columns[place].column;
        format!("r.{} = {}", quote(&column.name), sql::text(value))
    };
    let conditions = instance.key.iter().zip(key).map(equal).chain(["1 = 1".into()]);
    Ok(conditions.collect::<Vec<_>>().join(" AND "))
}

/// `row` has the operation, the mask and the values.
fn change(lsn: Lsn, seqval: Option<Lsn>, mut row: Vec<Value>) -> Result<Change> {
    let values = row.split_off(2);
    let (code, mask): (i64, Option<Vec<u8>>) = rowtide_db::FromRow::from_row(row)?;
    let operation =
        Operation::from_code(code).ok_or_else(|| Error::failed(format!("{code} is no operation")))?;
    Ok(Change { lsn, seqval, operation, mask: mask.map(UpdateMask::from_bytes), values })
}
