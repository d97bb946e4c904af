//! Date and time functions.

use jiff::civil::{Date, Time};
use rowtide_model::tsql::{DateTimeOffset, SqlType, SqlValue};

use super::Takes::{self, Any, BigInt, DatePart, Int, Moment};
use super::date_part::{Part, local, utc};
use super::{Builtin, Input, fit_on_postgres, int, literal_int, text_of_offset};
use crate::error::{Error, Result};
use crate::tree::Expr;
use crate::types::{self, Family, family};

const PRECISE: Takes = Moment(SqlType::DateTimeOffset(7));
const LOCAL: Takes = Moment(SqlType::DateTime2(7));

const DIFFERENCE_OVERFLOW: &str = "The datediff function resulted in an overflow.";
const INVALID_OFFSET: &str = "The timezone provided to builtin function is invalid.";

macro_rules! part_of {
    ($name:literal, $part:expr) => {
        Builtin::new($name, &[PRECISE], int, |input| Ok($part.of(input.moment(0), 7).into()))
            .sql_by(|args, _| Some($part.of_on_postgres(args[0].ty, 0)))
    };
}

/// The binder adds `@@DATEFIRST` as the last argument of `DATEPART`, `DATENAME` and `DATETRUNC`.
pub(super) const ALL: &[Builtin] = &[
    part_of!("year", Part::Year),
    part_of!("month", Part::Month),
    part_of!("day", Part::Day),
    Builtin::new("datepart", &[DatePart, PRECISE], int, number)
        .sql_by(|args, _| Some(literal_part(args)?.of_on_postgres(args[1].ty, 1))),
    Builtin::new("datename", &[DatePart, PRECISE], |_| types::text_type(true, Some(30)), name)
        .sql_by(name_on_postgres),
    Builtin::new("datetrunc", &[DatePart, LOCAL], |args| args[1].ty, start).sql_by(start_on_postgres),
    Builtin::new("dateadd", &[DatePart, BigInt, Moment(SqlType::DateTime)], |args| args[2].ty, add)
        .sql_by(add_on_postgres),
    Builtin::new("datediff", &[DatePart, PRECISE, PRECISE], int, difference).sql_by(difference_on_postgres),
    Builtin::new("datediff_big", &[DatePart, PRECISE, PRECISE], |_| SqlType::BigInt, difference)
        .sql_by(difference_on_postgres),
    Builtin::new("eomonth", &[LOCAL, Int], |_| SqlType::Date, end_of_month)
        .sql_by(end_of_month_on_postgres)
        .arguments(1, 2),
    Builtin::new("datefromparts", &[Int; 3], |_| SqlType::Date, from_parts)
        .sql("pg_temp.tsql_date({0}, {1}, {2})"),
    Builtin::new("smalldatetimefromparts", &[Int; 5], |_| SqlType::SmallDateTime, from_parts),
    Builtin::new("datetimefromparts", &[Int; 7], |_| SqlType::DateTime, from_parts),
    Builtin::new("datetime2fromparts", &[Int; 8], |args| SqlType::DateTime2(digits(args)), from_parts),
    Builtin::new("timefromparts", &[Int; 5], |args| SqlType::Time(digits(args)), from_parts),
    Builtin::new(
        "datetimeoffsetfromparts",
        &[Int; 10],
        |args| SqlType::DateTimeOffset(digits(args)),
        from_parts,
    ),
    Builtin::new("todatetimeoffset", &[LOCAL, Any], offset_type, at_offset).sql_by(at_offset_on_postgres),
    Builtin::new("switchoffset", &[PRECISE, Any], offset_type, switch_offset)
        .sql_by(switch_offset_on_postgres),
    Builtin::new("isdate", &[Takes::Text], int, is_date).sql_by(is_date_on_postgres).taking_nulls(),
    // Rounds down or, given 1, up.
    Builtin::new("whole microseconds", &[Any, Int], super::as_first, whole_microseconds),
];

fn part(input: &Input) -> Part {
    Part::numbered(input.int(0))
}

fn literal_part(args: &[Expr]) -> Option<Part> {
    literal_int(args.first()).map(Part::numbered)
}

fn number(input: &Input) -> Result<SqlValue> {
    Ok(part(input).of(input.moment(1), input.int(2)).into())
}

fn name(input: &Input) -> Result<SqlValue> {
    let moment = input.moment(1);
    Ok(match part(input) {
        Part::Month => types::MONTHS[moment.local.month() as usize - 1].into(),
        Part::Weekday => moment.local.strftime("%A").to_string().into(),
        Part::Offset => moment.to_string().rsplit(' ').next().into(),
        part => part.of(moment, input.int(2)).to_string().into(),
    })
}

fn name_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    Some(match literal_part(args)? {
        Part::Month => format!("to_char({}, 'FMMonth')", local(args[1].ty, 1)),
        Part::Weekday => format!("to_char({}, 'FMDay')", local(args[1].ty, 1)),
        Part::Offset => return None,
        part => format!("{}::text", part.of_on_postgres(args[1].ty, 1)),
    })
}

fn start(input: &Input) -> Result<SqlValue> {
    moved(input, 1, part(input).start(input.moment(1), input.int(2)))
}

fn start_on_postgres(args: &[Expr], result: SqlType) -> Option<String> {
    let (part, moment) = (literal_part(args)?, local(args[1].ty, 1));
    let weekday = Part::Weekday.of_on_postgres(args[1].ty, 1);
    let start = match part {
        Part::Week => format!("pg_temp.tsql_in_range({moment}::date + 1 - {weekday})"),
        Part::IsoWeek => format!("date_trunc('week', {moment})"),
        Part::DayOfYear => format!("date_trunc('day', {moment})"),
        _ => format!("date_trunc('{}', {moment})", part.name()),
    };
    Some(moved_on_postgres(&start, 1, result))
}

fn add(input: &Input) -> Result<SqlValue> {
    moved(input, 2, part(input).add(input.int(1), input.moment(2).local))
}

fn add_on_postgres(args: &[Expr], result: SqlType) -> Option<String> {
    Some(moved_on_postgres(&literal_part(args)?.add_on_postgres("{1}", &local(result, 2))?, 2, result))
}

/// The argument at `index` with another local time.
fn moved(input: &Input, index: usize, local: Option<jiff::civil::DateTime>) -> Result<SqlValue> {
    let overflow = || {
        Error::new(517, format!("Adding a value to a '{}' column caused an overflow.", input.result.name()))
    };
    let local = local.filter(|local| local.year() > 0).ok_or_else(overflow)?;
    let moment = DateTimeOffset { local, ..input.moment(index) };
    types::convert(moment.into(), SqlType::DateTimeOffset(7), input.result, None).map_err(|_| overflow())
}

fn moved_on_postgres(local: &str, hole: usize, result: SqlType) -> String {
    match result {
        SqlType::DateTimeOffset(digits) => text_of_offset(
            &fit_on_postgres(local, SqlType::DateTime2(digits)),
            &format!("right({{{hole}}}, 6)"),
        ),
        _ => fit_on_postgres(local, result),
    }
}

fn difference(input: &Input) -> Result<SqlValue> {
    let [start, end] = [1, 2]
        .map(|index| input.moment(index))
        .map(|moment| part(input).ordinal(moment.utc().unwrap_or(moment.local)));
    let count =
        i64::try_from(end - start).ok().filter(|count| types::integer_range(input.result).contains(count));
    count.map(Into::into).ok_or_else(|| Error::new(535, DIFFERENCE_OVERFLOW))
}

fn difference_on_postgres(args: &[Expr], result: SqlType) -> Option<String> {
    let part = literal_part(args)?;
    let [start, end] = [1, 2].map(|hole| part.ordinal_on_postgres(&utc(args[hole].ty, hole)));
    let most = *types::integer_range(result).end();
    let count = format!("pg_temp.tsql_within({end} - {start}, {most}, 535, '{DIFFERENCE_OVERFLOW}')");
    Some(fit_on_postgres(&count, result))
}

fn end_of_month(input: &Input) -> Result<SqlValue> {
    moved(input, 0, Part::Month.add(input.int(1), input.moment(0).local).map(|moment| moment.last_of_month()))
}

fn end_of_month_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    let (moment, months) = (local(args[0].ty, 0), if args.len() > 1 { "{1}" } else { "0" });
    let next_month = format!("date_trunc('month', {moment}) + ({months} + 1) * interval '1 month'");
    Some(format!("pg_temp.tsql_in_range({next_month} - interval '1 day')::date"))
}

/// The digits of a second, which the last argument gives.
fn digits(args: &[Expr]) -> u8 {
    literal_int(args.last()).unwrap_or(7).clamp(0, 7) as u8
}

fn from_parts(input: &Input) -> Result<SqlValue> {
    assembled(input).ok_or_else(|| {
        let name = input.result.name();
        Error::new(
            289,
            format!(
                "Cannot construct data type {name}, some of the arguments have values which are not valid."
            ),
        )
    })
}

fn assembled(input: &Input) -> Option<SqlValue> {
    let small = |index| i8::try_from(input.int(index)).ok();
    let unit = 10_i64.pow(9 - u32::from(input.result.second_digits().unwrap_or(0)));
    let time = |first: usize| {
        let nanos = (input.int(first + 3) * unit).try_into().ok()?;
        Time::new(small(first)?, small(first + 1)?, small(first + 2)?, nanos).ok()
    };
    if family(input.result) == Family::Time {
        return time(0).map(Into::into);
    }
    let date =
        Date::new(input.int(0).try_into().ok().filter(|year| *year > 0)?, small(1)?, small(2)?).ok()?;
    let local = date.to_datetime(time(3)?);
    if family(input.result) != Family::Offset {
        return Some(local.into());
    }
    let (hours, minutes) = (i16::from(small(7)?), i16::from(small(8)?));
    let offset_minutes = hours * 60 + minutes;
    let is_valid = hours * minutes >= 0 && minutes.abs() < 60 && offset_minutes.abs() <= 14 * 60;
    is_valid.then(|| DateTimeOffset { local, offset_minutes }.into())
}

fn offset_type(args: &[Expr]) -> SqlType {
    SqlType::DateTimeOffset(args[0].ty.second_digits().unwrap_or(0))
}

fn offset(input: &Input) -> Result<i16> {
    let minutes = match types::number(&input.values[1]) {
        Some(minutes) => (minutes.abs() <= 14.0 * 60.0).then_some(minutes as i16),
        None => types::parse_offset(input.text(1)),
    };
    minutes.ok_or_else(|| Error::new(9812, INVALID_OFFSET))
}

fn offset_on_postgres(offset: &Expr) -> String {
    let minutes = if family(offset.ty) == Family::Text {
        "(extract(epoch FROM {1}::interval) / 60)::int"
    } else {
        "{1}::int"
    };
    let minutes = format!("pg_temp.tsql_within({minutes}, 840, 9812, '{INVALID_OFFSET}')");
    let sign = format!("substr('++-', 2 - sign({minutes})::int, 1)");
    format!("({sign} || to_char(abs({minutes}) * interval '1 minute', 'HH24:MI'))")
}

fn at_offset(input: &Input) -> Result<SqlValue> {
    Ok(DateTimeOffset { local: input.moment(0).local, offset_minutes: offset(input)? }.into())
}

fn at_offset_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    Some(text_of_offset(&local(args[0].ty, 0), &offset_on_postgres(&args[1])))
}

fn switch_offset_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    let offset = offset_on_postgres(&args[1]);
    let moved = format!("pg_temp.tsql_in_range({} + {offset}::interval)", utc(args[0].ty, 0));
    Some(text_of_offset(&moved, &offset))
}

fn switch_offset(input: &Input) -> Result<SqlValue> {
    let offset = offset(input)?;
    let switched = input.moment(0).utc().and_then(|utc| DateTimeOffset::from_utc(utc, offset));
    switched.map(Into::into).ok_or_else(|| Error::overflow(input.result))
}

fn is_date(input: &Input) -> Result<SqlValue> {
    let converted = types::convert(input.values[0].clone(), input.types[0], SqlType::DateTime, None);
    Ok(i32::from(converted.is_ok() && !input.text(0).trim().is_empty()).into())
}

fn is_date_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    let date = super::conversion::try_on_postgres(args, SqlType::DateTime)?;
    Some(format!("({date} IS NOT NULL AND btrim({{0}}) <> '')::int"))
}

fn whole_microseconds(input: &Input) -> Result<SqlValue> {
    let local = input.moment(0).local;
    let excess = i64::from(local.nanosecond());
    let step = if excess > 0 && input.int(1) == 1 { 1000 - excess } else { -excess };
    let is_same_day =
        |moved: &jiff::civil::DateTime| family(input.result) != Family::Time || moved.date() == local.date();
    moved(input, 0, Part::Nanosecond.add(step, local).filter(is_same_day))
}
