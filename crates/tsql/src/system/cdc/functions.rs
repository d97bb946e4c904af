//! `sys.fn_cdc_*`.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rowtide_capture as capture;
use rowtide_capture::read::{self, TimeRelation};
use rowtide_db::Connection;
use rowtide_model::tsql::{SqlValue, time};
use rowtide_model::{Lsn, UpdateMask};
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;

use super::{is_ready, readable_named};
use crate::Session;
use crate::backend::sqlite_value;
use crate::error::{Error, Result};
use crate::syntax::{ObjectName, same_name};
use crate::system::{Cell, EachRow, Function, Given};

pub const FUNCTIONS: &[Function] = &[
    Function::plain("sys.fn_cdc_get_max_lsn", "binary(10)", max_lsn),
    Function {
        name: "sys.fn_cdc_get_min_lsn",
        parameters: "sysname",
        returns: "binary(10)",
        evaluate: min_lsn,
        each_row: EachRow::Tsql(
            "ISNULL((SELECT start_lsn FROM sys.rowtide_readable_instances WHERE capture_instance = @0), 0x00)",
        ),
    },
    Function {
        name: "sys.fn_cdc_increment_lsn",
        parameters: "binary(10)",
        returns: "binary(10)",
        evaluate: |_, arguments| Ok(increment(arguments)),
        each_row: EachRow::Native(|engine| engine.own_object("sys", "fn_cdc_increment_lsn") + "({0})"),
    },
    Function {
        name: "sys.fn_cdc_decrement_lsn",
        parameters: "binary(10)",
        returns: "binary(10)",
        evaluate: |_, arguments| Ok(decrement(arguments)),
        each_row: EachRow::Native(|engine| engine.own_object("sys", "fn_cdc_decrement_lsn") + "({0})"),
    },
    Function {
        name: "sys.fn_cdc_is_bit_set",
        parameters: "int, varbinary(128)",
        returns: "bit",
        evaluate: |_, arguments| Ok(is_bit_set(arguments)),
        each_row: EachRow::Native(|engine| engine.own_object("sys", "fn_cdc_is_bit_set") + "({0}, {1})"),
    },
    Function {
        name: "sys.fn_cdc_get_column_ordinal",
        parameters: "sysname, sysname",
        returns: "int",
        evaluate: column_ordinal,
        each_row: EachRow::Tsql(
            "(SELECT MIN(column_ordinal) FROM cdc.captured_columns c JOIN cdc.change_tables t ON t.object_id = c.object_id
              WHERE capture_instance = @0 AND column_name = @1)",
        ),
    },
    Function {
        name: "sys.fn_cdc_has_column_changed",
        parameters: "sysname, sysname, varbinary(128)",
        returns: "bit",
        evaluate: |session, arguments| Ok(is_bit_set(&[column_ordinal(session, arguments)?, arguments[2].clone()])),
        each_row: EachRow::Tsql("sys.fn_cdc_is_bit_set(sys.fn_cdc_get_column_ordinal(@0, @1), @2)"),
    },
    Function {
        name: "sys.fn_cdc_map_lsn_to_time",
        parameters: "binary(10)",
        returns: "datetime",
        evaluate: lsn_to_time,
        each_row: EachRow::Tsql("(SELECT TOP 1 tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = @0)"),
    },
    Function {
        name: "sys.fn_cdc_map_time_to_lsn",
        parameters: "nvarchar(30), datetime",
        returns: "binary(10)",
        evaluate: time_to_lsn,
        each_row: EachRow::Refused,
    },
];

/// Gives SQLite the functions that PostgreSQL has installed.
pub fn register(db: &mut Connection) -> Result<()> {
    let functions: [(_, _, fn(&[SqlValue]) -> SqlValue); 3] =
        [("increment_lsn", 1, increment), ("decrement_lsn", 1, decrement), ("is_bit_set", 2, is_bit_set)];
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    for (name, count, function) in functions {
        let name = format!("sys_fn_cdc_{name}");
        db.sqlite_mut().raw_mut().create_scalar_function(name.as_str(), count, flags, move |context| {
            let argument = |index| match context.get_raw(index) {
                ValueRef::Integer(number) => number.into(),
                ValueRef::Blob(bytes) => bytes.into(),
                _ => SqlValue::Null,
            };
            Ok(sqlite_value(function(&(0..context.len()).map(argument).collect::<Vec<_>>())))
        })?;
    }
    Ok(())
}

fn increment(arguments: &[SqlValue]) -> SqlValue {
    arguments[0].lsn().map(Lsn::increment).cell()
}

fn decrement(arguments: &[SqlValue]) -> SqlValue {
    arguments[0].lsn().map(Lsn::decrement).cell()
}

fn is_bit_set(arguments: &[SqlValue]) -> SqlValue {
    let (Some(position), Some(mask)) = (arguments[0].int(), arguments[1].bytes()) else {
        return SqlValue::Null;
    };
    UpdateMask::from_bytes(mask.into()).is_set(position.try_into().unwrap_or(0)).into()
}

/// These functions read a table that only an enabled database has.
fn read_mapping<T>(
    session: &mut Session,
    work: impl FnOnce(&mut Connection) -> rowtide_db::Result<T>,
) -> Result<T> {
    if !is_ready(session)? {
        let (schema, name) = (Some("cdc".into()), super::changes::TIME_MAPPING.into());
        return Err(Error::invalid_object(&ObjectName { schema, name, ..ObjectName::default() }));
    }
    session.read(|db| Ok(work(db)?))
}

fn max_lsn(session: &mut Session, _: &[SqlValue]) -> Result<SqlValue> {
    Ok(Some(read_mapping(session, read::visible_max_lsn)?).filter(|lsn| *lsn != Lsn::ZERO).cell())
}

fn min_lsn(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    session.read(|_| Ok(()))?;
    Ok(readable_named(session, arguments[0].name())?.map_or(Lsn::ZERO, |one| one.instance.start_lsn).cell())
}

fn column_ordinal(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let (Some(instance), Some(name)) = (arguments[0].name(), arguments[1].name()) else {
        return Ok(SqlValue::Null);
    };
    let instance = session.look_up(|db| Ok(capture::instance_named(db, instance)?))?;
    let columns = instance.iter().flat_map(|instance| &instance.columns);
    let column =
        columns.filter(|column| same_name(&column.name, name)).min_by_key(|column| column.name != name);
    Ok(column.map(|column| column.ordinal).cell())
}

fn lsn_to_time(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let Some(lsn) = arguments[0].lsn() else { return Ok(SqlValue::Null) };
    Ok(read_mapping(session, |db| read::map_lsn_to_time(db, lsn))?.cell())
}

/// Commit times are kept in microseconds but shown as `datetime`, and must compare as they are shown.
fn time_to_lsn(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let operator = arguments[0].text().unwrap_or_default().trim();
    let relation =
        TimeRelation::ALL.into_iter().find(|relation| relation.name().eq_ignore_ascii_case(operator));
    let (Some(relation), SqlValue::DateTime(moment)) = (relation, &arguments[1]) else {
        return Ok(SqlValue::Null);
    };
    let (relation, edge) = match relation {
        TimeRelation::LargestLessThan | TimeRelation::SmallestGreaterThanOrEqual => {
            (relation, start_of_tick(*moment, 0))
        }
        TimeRelation::LargestLessThanOrEqual => (TimeRelation::LargestLessThan, start_of_tick(*moment, 1)),
        TimeRelation::SmallestGreaterThan => {
            (TimeRelation::SmallestGreaterThanOrEqual, start_of_tick(*moment, 1))
        }
    };
    Ok(read_mapping(session, |db| read::map_time_to_lsn(db, relation, edge))?.cell())
}

/// The first microsecond that rounds to the `datetime` this many ticks after `moment`.
fn start_of_tick(moment: DateTime, later: i64) -> Timestamp {
    let half_ticks = 2 * (time::ticks(moment.time()) + later) - 1;
    let since_midnight = SignedDuration::from_micros((half_ticks * 5000 + 2).div_euclid(3));
    let midnight = TimeZone::UTC.to_timestamp(moment.start_of_day()).ok();
    // The last day of the year 9999 is out of a timestamp's range.
    let far_future = Timestamp::MAX - SignedDuration::from_hours(48);
    midnight
        .and_then(|midnight| midnight.checked_add(since_midnight).ok())
        .unwrap_or(far_future)
        .min(far_future)
}

#[cfg(test)]
mod tests {
    use rowtide_model::tsql::SqlType;

    use super::*;

    #[test]
    fn a_tick_starts_where_rounding_first_gives_it() {
        let mut random = fastrand::Rng::with_seed(5);
        let shown = |time| time::round(TimeZone::UTC.to_datetime(time), SqlType::DateTime).unwrap();
        for _ in 0..2000 {
            let time = Timestamp::from_microsecond(random.i64(0..1 << 51)).unwrap();
            let (start, next) = (start_of_tick(shown(time), 0), start_of_tick(shown(time), 1));
            assert!(start <= time && time < next);
            assert_eq!(shown(start), shown(time));
            assert_eq!(shown(next - SignedDuration::from_micros(1)), shown(time));
            assert!(shown(next) > shown(time));
        }
    }
}
