//! One table's keys and values, in Debezium's envelope.

use std::io::Write;

use jiff::Timestamp;
use rowtide_db::{Error, Result, Value};
use rowtide_model::Lsn;
use serde_json::{Value as Json, json};

use super::fields::{Kind, field, with};
use super::{Settings, sql_server};
use crate::json;
use crate::shape::{Shape, meta};
use crate::target::event::place_in_log;
use crate::target::rejected::refusal;
use crate::target::service::Service;

pub(super) struct Envelope<'a> {
    shape: &'a Shape,
    pub topic: String,
    /// For each of the shape's columns, its name as JSON and its kind.
    columns: Vec<(String, Kind)>,
    data: Vec<usize>,
    commit_time: Option<usize>,
    /// What stands before the key, before the value, and after each.
    wrappers: [String; 3],
    /// The members of `source` that are the same in all events.
    source: String,
    is_from_sql_server: bool,
}

/// A change as Debezium sees it.
pub(super) struct Change<'a> {
    /// `r`, `c`, `u`, `d` or `t`.
    pub operation: char,
    /// The event that gives the key and the position.
    pub event: &'a [Value],
    pub before: Option<&'a [Value]>,
    pub after: Option<&'a [Value]>,
}

impl<'a> Envelope<'a> {
    pub fn new(settings: &Settings, database: &str, shape: &'a Shape) -> Envelope<'a> {
        let is_from_sql_server = settings.server_database.is_some();
        let column = |field: &crate::shape::Field| {
            let kind = match sql_server::Form::of(&field.type_name).filter(|_| is_from_sql_server) {
                Some(form) => Kind::SqlServer(form),
                None => Kind::of(shape.engine, &field.type_name),
            };
            (format!("{}:", json::write(&field.name)), kind)
        };
        let connector = match is_from_sql_server {
            true => json!({ "connector": sql_server::CONNECTOR }),
            false => json!({
                "connector": shape.engine.pick("postgresql", "sqlite"),
                "txId": null, "xmin": null, "origin": null, "origin_lsn": null,
            }),
        };
        let place = json!({
            "version": env!("CARGO_PKG_VERSION"), "name": settings.prefix,
            "db": database, "schema": shape.name.schema, "table": shape.name.table,
        });
        let source = with(place, connector);
        let mut envelope = Envelope {
            shape,
            topic: settings.name_of(&shape.name),
            columns: shape.columns.iter().map(column).collect(),
            data: (0..shape.columns.len()).filter(|&place| shape.columns[place].id != 0).collect(),
            commit_time: shape.columns.iter().position(|field| field.name == meta::COMMIT_TIME),
            wrappers: Default::default(),
            is_from_sql_server,
            source: source.to_string().trim_end_matches('}').into(),
        };
        if settings.has_schemas {
            let start = |schema: Json| format!(r#"{{"schema":{schema},"payload":"#);
            let key = envelope.row_schema(&shape.key, "Key", false);
            envelope.wrappers = [start(key), start(envelope.value_schema()), "}".into()];
        }
        envelope
    }

    /// A key that Kafka Connect reads as none. A compacted topic takes no message that really has none.
    pub fn null_key(&self) -> &'static [u8] {
        if self.wrappers[0].is_empty() { b"null" } else { br#"{"schema":null,"payload":null}"# }
    }

    pub fn write_key(&self, out: &mut Vec<u8>, event: &[Value]) -> Result<()> {
        out.extend(self.wrappers[0].as_bytes());
        self.write_row(out, &self.shape.key, Some(event))?;
        Ok(out.write_all(self.wrappers[2].as_bytes())?)
    }

    /// `sent` is from [`times`].
    pub fn write_value(&self, out: &mut Vec<u8>, change: &Change, sent: &str) -> Result<()> {
        out.extend(self.wrappers[1].as_bytes());
        out.extend(br#"{"before":"#);
        self.write_row(out, &self.data, change.before)?;
        out.extend(br#","after":"#);
        self.write_row(out, &self.data, change.after)?;
        out.extend(br#","source":"#);
        out.extend(self.source.as_bytes());
        match self.commit_time.map(|place| &change.event[place]) {
            Some(Value::Time(time)) => out.extend(times(*time).as_bytes()),
            _ => out.extend(sent.as_bytes()),
        }
        write!(out, r#","snapshot":"{}","#, change.operation == 'r')?;
        match self.is_from_sql_server {
            true => sql_server::write_position(out, change)?,
            false => write_position(out, change.event)?,
        }
        Ok(write!(out, r#"}},"transaction":null,"op":"{}"{sent}}}{}"#, change.operation, self.wrappers[2])?)
    }

    fn write_row(&self, out: &mut Vec<u8>, places: &[usize], row: Option<&[Value]>) -> Result<()> {
        let Some(row) = row else { return Ok(out.write_all(b"null")?) };
        for (number, &place) in places.iter().enumerate() {
            let (name, kind) = &self.columns[place];
            out.push(if number == 0 { b'{' } else { b',' });
            out.extend(name.as_bytes());
            kind.write(out, &row[place]).ok_or_else(|| self.unfit(row, place))?;
        }
        Ok(out.write_all(b"}")?)
    }

    fn unfit(&self, row: &[Value], place: usize) -> Error {
        let column = &self.shape.columns[place];
        let cause =
            format!("column {}: Debezium's form of {} cannot hold the value", column.name, column.type_name);
        let remedy = match self.columns[place].1 {
            Kind::SqlServer(_) => "add --times cut for microseconds, or --times text",
            _ => "leave the column out with --exclude-columns",
        };
        refusal("Kafka", self.shape, row, &cause, remedy)
    }

    fn row_schema(&self, places: &[usize], suffix: &str, is_optional: bool) -> Json {
        let field = |&place: &usize| {
            let schema = self.columns[place].1.schema(!self.shape.key.contains(&place));
            with(schema, json!({ "field": self.shape.columns[place].name }))
        };
        structure(&format!("{}.{suffix}", self.topic), is_optional, places.iter().map(field).collect())
    }

    fn value_schema(&self) -> Json {
        let row = |name| with(self.row_schema(&self.data, "Value", true), json!({ "field": name }));
        let order = ["total_order", "data_collection_order"].map(|name| field(name, "int64", false));
        let block = structure("event.block", true, [&[field("id", "string", false)][..], &order].concat());
        let transaction = with(block, json!({ "version": 1, "field": "transaction" }));
        let mut fields = vec![
            row("before"),
            row("after"),
            source_schema(self.is_from_sql_server),
            transaction,
            field("op", "string", false),
        ];
        fields.extend(["ts_ms", "ts_us", "ts_ns"].map(|name| field(name, "int64", true)));
        with(structure(&format!("{}.Envelope", self.topic), false, fields), json!({ "version": 2 }))
    }
}

/// The members that give a time, each after a comma.
pub(super) fn times(time: Timestamp) -> String {
    let (microseconds, mut text) = (time.as_microsecond(), String::with_capacity(96));
    let units = [
        (r#","ts_ms":"#, microseconds / 1000),
        (r#","ts_us":"#, microseconds),
        (r#","ts_ns":"#, microseconds * 1000),
    ];
    for (name, number) in units {
        text.extend([name, itoa::Buffer::new().format(number)]);
    }
    text
}

fn position_fields() -> Vec<Json> {
    vec![
        field("txId", "int64", true),
        field("lsn", "int64", true),
        field("xmin", "int64", true),
        field("origin", "string", true),
        field("origin_lsn", "int64", true),
    ]
}

fn write_position(out: &mut Vec<u8>, event: &[Value]) -> std::io::Result<()> {
    match (place_in_log(event).map(|lsn| lsn.map(Lsn::position)), &event[0]) {
        ([Some(commit), Some(place)], _) => {
            write!(out, r#""sequence":"[\"{commit}\",\"{place}\"]","lsn":{commit}"#)
        }
        (_, Value::Int(version)) => write!(out, r#""sequence":null,"lsn":{version}"#),
        _ => out.write_all(br#""sequence":null,"lsn":null"#),
    }
}

fn structure(name: &str, is_optional: bool, fields: Vec<Json>) -> Json {
    json!({ "type": "struct", "fields": fields, "optional": is_optional, "name": name })
}

fn source_schema(is_from_sql_server: bool) -> Json {
    let allowed = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental";
    let snapshot = json!({ "name": "io.debezium.data.Enum", "version": 1, "parameters": { "allowed": allowed }, "default": "false" });
    let mut fields = vec![
        field("version", "string", false),
        field("connector", "string", false),
        field("name", "string", false),
        field("ts_ms", "int64", false),
        with(field("snapshot", "string", true), snapshot),
        field("db", "string", false),
        field("sequence", "string", true),
        field("ts_us", "int64", true),
        field("ts_ns", "int64", true),
        field("schema", "string", false),
        field("table", "string", false),
    ];
    let (connector, position) = match is_from_sql_server {
        true => (sql_server::CONNECTOR, sql_server::position_fields()),
        false => ("postgresql", position_fields()),
    };
    fields.extend(position);
    let source = structure(&format!("io.debezium.connector.{connector}.Source"), false, fields);
    with(source, json!({ "version": 1, "field": "source" }))
}
