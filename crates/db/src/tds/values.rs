//! From the driver's values to ours.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use rowtide_model::tsql::time::{self, DAY_ZERO, FIRST_DAY};
use rowtide_model::tsql::{DateTimeOffset, Decimal, Guid, SqlValue};
use tiberius::ColumnData;

use crate::{Error, Result};

/// The driver reads `money` as a float, which is exact to 15 digits: cast it to `decimal` at the server.
pub fn from_driver(value: ColumnData) -> Result<SqlValue> {
    let converted = match value {
        ColumnData::U8(number) => Some(number.map(i64::from).into()),
        ColumnData::I16(number) => Some(number.map(i64::from).into()),
        ColumnData::I32(number) => Some(number.into()),
        ColumnData::I64(number) => Some(number.into()),
        ColumnData::F32(number) => Some(number.map(f64::from).into()),
        ColumnData::F64(number) => Some(number.into()),
        ColumnData::Bit(flag) => Some(flag.into()),
        ColumnData::String(text) => Some(text.map(|text| text.into_owned()).into()),
        ColumnData::Xml(xml) => Some(xml.map(|xml| xml.into_owned().into_string()).into()),
        ColumnData::Binary(bytes) => Some(bytes.map(|bytes| bytes.into_owned()).into()),
        ColumnData::Guid(guid) => Some(guid.map(|guid| Guid(guid.into_bytes())).into()),
        ColumnData::Numeric(number) => checked(number, |number| Decimal::new(number.value(), number.scale())),
        ColumnData::DateTime(moment) => checked(moment, |moment| {
            after(DAY_ZERO, moment.days().into(), time::nanos_of_ticks(moment.seconds_fragments().into()))
        }),
        ColumnData::SmallDateTime(moment) => checked(moment, |moment| {
            after(DAY_ZERO, moment.days().into(), i64::from(moment.seconds_fragments()) * 60_000_000_000)
        }),
        ColumnData::Time(clock) => checked(clock, |clock| Some(after(FIRST_DAY, 0, nanos(clock)?)?.time())),
        ColumnData::Date(date) => checked(date, |date| Some(after(FIRST_DAY, date.days().into(), 0)?.date())),
        ColumnData::DateTime2(moment) => checked(moment, civil),
        ColumnData::DateTimeOffset(moment) => {
            checked(moment, |moment| DateTimeOffset::from_utc(civil(moment.datetime2())?, moment.offset()))
        }
    };
    converted.ok_or_else(|| Error::failed("the server sent a value outside its type's range"))
}

fn checked<T, U: Into<SqlValue>>(value: Option<T>, convert: impl FnOnce(T) -> Option<U>) -> Option<SqlValue> {
    value.map_or(Some(SqlValue::Null), |value| convert(value).map(Into::into))
}

fn civil(moment: tiberius::time::DateTime2) -> Option<DateTime> {
    after(FIRST_DAY, moment.date().days().into(), nanos(moment.time())?)
}

fn nanos(clock: tiberius::time::Time) -> Option<i64> {
    i64::try_from(clock.increments()).ok()?.checked_mul(time::nanos_per_unit(clock.scale().min(7)))
}

fn after(start: Date, days: i64, nanos: i64) -> Option<DateTime> {
    DateTime::from(start)
        .checked_add(SignedDuration::from_hours(days * 24) + SignedDuration::from_nanos(nanos))
        .ok()
}
