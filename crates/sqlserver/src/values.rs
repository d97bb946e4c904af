//! Values as PostgreSQL would give them.

use jiff::civil::{DateTime, Time};
use rowtide_db::{Error, Result, Value, tds};
use rowtide_model::tsql::SqlValue;
use tiberius::ColumnData;

/// How many digits of a second a reader can take. SQL Server has seven, and most others six.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Digits {
    /// The seventh is cut off. Rounding it would take the last moment of 9999 into the year 10000.
    Six = 6,
    #[default]
    Seven = 7,
}

impl Digits {
    fn clock(self, time: Time) -> Time {
        let spare = if self == Digits::Six { time.nanosecond() } else { 0 };
        time - jiff::SignedDuration::from_nanos(spare.into())
    }

    fn moment(self, moment: DateTime) -> String {
        format!("{} {}", moment.date(), self.clock(moment.time()))
    }
}

pub(crate) fn portable(sent: ColumnData, digits: Digits) -> Result<Value> {
    // Widened to a double, 0.1 would print as 0.10000000149011612.
    if let ColumnData::F32(Some(number)) = sent {
        return Ok(Value::Number(format!("{number:?}")));
    }
    Ok(match tds::from_driver(sent)? {
        SqlValue::Null => Value::Null,
        SqlValue::Bit(flag) => flag.into(),
        SqlValue::Int(number) => number.into(),
        SqlValue::Float(number) => Value::Number(format!("{number:?}")),
        SqlValue::Decimal(number) => Value::Number(number.to_string()),
        SqlValue::Text(text) => text.into(),
        SqlValue::Bytes(bytes) => bytes.into(),
        SqlValue::Date(date) => date.to_string().into(),
        SqlValue::Time(time) => digits.clock(time).to_string().into(),
        SqlValue::DateTime(moment) => digits.moment(moment).into(),
        SqlValue::DateTimeOffset(moment) => {
            let utc =
                moment.utc().ok_or_else(|| Error::failed("the server sent a time outside its range"))?;
            format!("{}+00", digits.moment(utc)).into()
        }
        SqlValue::Guid(guid) => guid.to_string().to_ascii_lowercase().into(),
    })
}

/// For a column of `bit`, `bigint`, `float`, `nvarchar` or `varbinary`. `null` is NULL of that type.
pub(crate) fn for_driver(value: Value, null: &ColumnData<'static>) -> ColumnData<'static> {
    match value {
        Value::Null => null.clone(),
        Value::Bool(flag) => ColumnData::Bit(Some(flag)),
        Value::Int(number) => ColumnData::I64(Some(number)),
        Value::Float(number) => ColumnData::F64(Some(number)),
        Value::Bytes(bytes) => ColumnData::Binary(Some(bytes.into())),
        Value::Text(text) | Value::Number(text) => ColumnData::String(Some(text.into())),
        Value::Time(time) => ColumnData::String(Some(time.to_string().into())),
    }
}

pub(crate) struct Parameter(pub ColumnData<'static>);

impl tiberius::ToSql for Parameter {
    fn to_sql(&self) -> ColumnData<'_> {
        self.0.clone()
    }
}
