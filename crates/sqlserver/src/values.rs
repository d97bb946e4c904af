//! Values as PostgreSQL would give them.

use jiff::civil::DateTime;
use rowtide_db::{Result, Value, tds};
use rowtide_model::tsql::SqlValue;
use tiberius::ColumnData;

fn written(moment: DateTime) -> String {
    format!("{} {}", moment.date(), moment.time())
}

/// A time keeps all its digits, and its offset. A `datetime` has the milliseconds that SQL Server shows.
pub(crate) fn portable(sent: ColumnData) -> Result<Value> {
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
        SqlValue::Time(time) => time.to_string().into(),
        SqlValue::DateTime(moment) => written(moment).into(),
        SqlValue::DateTimeOffset(moment) => {
            let sign = if moment.offset_minutes < 0 { '-' } else { '+' };
            let minutes = moment.offset_minutes.unsigned_abs();
            format!("{}{sign}{:02}:{:02}", written(moment.local), minutes / 60, minutes % 60).into()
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

#[cfg(test)]
mod tests {
    use rowtide_model::tsql::time;

    use super::*;

    #[test]
    fn each_tick_of_a_datetime_has_a_text_that_gives_it_back() {
        let last_second = (86_400 - 1) * 300;
        for tick in (0..300).chain(last_second..last_second + 300) {
            let sent = ColumnData::DateTime(Some(tiberius::time::DateTime::new(45_000, tick)));
            let moment: DateTime = portable(sent).unwrap().to_string().parse().unwrap();
            assert_eq!((time::ticks(moment.time()), moment.microsecond()), (tick.into(), 0));
        }
    }
}
