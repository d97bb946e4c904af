//! Where Debezium's SQL Server connector differs from its PostgreSQL one.

use std::io::Write;

use jiff::civil::{DateTime, Time, date};
use rowtide_db::catalog::{column_type, second_digits};
use rowtide_db::{Engine, Value};
use rowtide_model::{ColumnType, Lsn};
use serde_json::Value as Json;

use super::envelope::Change;
use super::fields::field;
use crate::target::event::place_in_log;

pub(super) const CONNECTOR: &str = "sqlserver";

#[derive(Clone, Copy)]
pub(super) enum Form {
    NanoTime,
    NanoTimestamp,
    /// With its own offset, and as many digits as it needs.
    OffsetTimestamp,
    /// In upper case.
    Guid,
}

impl Form {
    /// `None` if the type has the form that it has from PostgreSQL.
    pub fn of(type_name: &str) -> Option<Form> {
        match column_type(Engine::Postgres, type_name) {
            ColumnType::Time if second_digits(type_name) > 6 => Some(Form::NanoTime),
            ColumnType::Timestamp if second_digits(type_name) > 6 => Some(Form::NanoTimestamp),
            ColumnType::TimestampTz => Some(Form::OffsetTimestamp),
            ColumnType::Uuid => Some(Form::Guid),
            _ => None,
        }
    }

    /// Its type in Kafka Connect, and the name of its meaning if it has one.
    pub fn schema(self) -> (&'static str, Option<&'static str>) {
        match self {
            Form::NanoTime => ("int64", Some("time.NanoTime")),
            Form::NanoTimestamp => ("int64", Some("time.NanoTimestamp")),
            Form::OffsetTimestamp => ("string", Some("time.ZonedTimestamp")),
            Form::Guid => ("string", None),
        }
    }

    /// `None` for a moment before 1677 or after 2262, whose nanoseconds have more than 64 bits.
    pub fn convert(self, text: &str) -> Option<Value> {
        let since = match self {
            Form::NanoTime => text.parse::<Time>().ok()?.duration_since(Time::midnight()),
            Form::NanoTimestamp => text.parse::<DateTime>().ok()?.duration_since(date(1970, 1, 1).into()),
            Form::OffsetTimestamp => return Some(text.replace(' ', "T").replace("+00:00", "Z").into()),
            Form::Guid => return Some(text.to_ascii_uppercase().into()),
        };
        since.as_nanos().try_into().ok().map(Value::Int)
    }
}

/// The members of `source` that follow the table's name.
pub(super) fn position_fields() -> Vec<Json> {
    vec![
        field("change_lsn", "string", true),
        field("commit_lsn", "string", true),
        field("event_serial_no", "int64", true),
    ]
}

/// An update counts its old row as the first of two events. Change Tracking has no LSNs, only its version.
pub(super) fn write_position(out: &mut Vec<u8>, change: &Change) -> std::io::Result<()> {
    let is_logged = !matches!(change.operation, 'r' | 't');
    let [commit, place] = place_in_log(change.event);
    let place = place.filter(|_| is_logged);
    let serial = place.map(|_| if change.operation == 'u' { 2 } else { 1 });
    let sequence = if let Value::Int(version) = change.event[0] { Some(version.to_string()) } else { None };
    write!(
        out,
        r#""sequence":{},"change_lsn":{},"commit_lsn":{},"event_serial_no":{}"#,
        Json::from(sequence),
        Json::from(place.map(with_colons)),
        Json::from(commit.map(with_colons)),
        Json::from(serial),
    )
}

fn with_colons(lsn: Lsn) -> String {
    let digits = lsn.to_string().to_ascii_lowercase();
    format!("{}:{}:{}", &digits[2..10], &digits[10..18], &digits[18..])
}
