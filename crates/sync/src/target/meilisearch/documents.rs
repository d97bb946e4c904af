//! From rows to documents and their ids.

use std::fmt::Write;

use rowtide_db::catalog::column_type;
use rowtide_db::{Engine, Result, Value};
use rowtide_model::ColumnType;
use serde::de::IgnoredAny;

use crate::json;
use crate::target::arrays;
use crate::target::event::digest;

/// The primary key of an index that has none of its own.
pub(super) const KEY: &str = "_key";
/// The last load that began before the document was written.
pub(super) const LOAD: &str = "_load";

const MOST_ID_BYTES: usize = 511;

/// How the rows of a table or view are written.
pub(super) struct Format(Vec<(String, Kind)>);

enum Kind {
    Plain,
    Json,
    Decimal,
    Array(ColumnType),
}

impl Format {
    /// Takes each column's name and type.
    pub fn new(engine: Engine, columns: &[(String, String)]) -> Format {
        let kind = |type_name| match arrays::element_type(engine, type_name) {
            Some(element) => Kind::Array(column_type(engine, element)),
            None => match column_type(engine, type_name) {
                ColumnType::Json => Kind::Json,
                ColumnType::Decimal(_) => Kind::Decimal,
                _ => Kind::Plain,
            },
        };
        Format(
            columns
                .iter()
                .map(|(name, type_name)| (format!("{}:", json::write(name)), kind(type_name)))
                .collect(),
        )
    }

    /// Writes the row's fields, each followed by a comma.
    pub fn write(&self, out: &mut Vec<u8>, row: &[Value]) -> Result<()> {
        for ((name, kind), value) in self.0.iter().zip(row) {
            out.extend(name.as_bytes());
            match (kind, value) {
                (Kind::Json, Value::Text(text)) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                    out.extend(text.as_bytes())
                }
                (Kind::Array(kind), Value::Text(text))
                    if let Some(elements) = arrays::elements(text, *kind) =>
                {
                    let write = |out: &mut Vec<u8>, element: &Value| match kind {
                        ColumnType::Decimal(_) => write_decimal(out, element),
                        _ => element.write_json(out),
                    };
                    arrays::write_json(out, &elements, write)?
                }
                (Kind::Decimal, _) => write_decimal(out, value)?,
                _ => value.write_json(out)?,
            }
            out.push(b',');
        }
        Ok(())
    }
}

/// Meilisearch keeps a number as an integer of 64 bits or as a double. One that this would round is a string.
fn write_decimal(out: &mut Vec<u8>, value: &Value) -> std::io::Result<()> {
    let Value::Number(text) = value else { return value.write_json(out) };
    let plain = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    let is_kept = text.parse::<i64>().is_ok() || text.parse::<f64>().is_ok_and(|it| it.to_string() == plain);
    if is_kept { value.write_json(out) } else { Value::Text(text.clone()).write_json(out) }
}

/// An id may hold only ASCII letters, digits, `-` and `_`. No two keys get the same.
pub(super) fn id<'a>(key: impl IntoIterator<Item = &'a Value>) -> String {
    let part = |value: &Value| {
        let mut part = String::new();
        for byte in value.to_string().bytes() {
            match byte {
                _ if byte.is_ascii_alphanumeric() || byte == b'-' => part.push(byte.into()),
                _ => write!(part, "_{byte:02X}").expect("memory takes any write"),
            }
        }
        if part.is_empty() { "_-".into() } else { part }
    };
    let id = key.into_iter().map(part).collect::<Vec<_>>().join("_x");
    if id.len() > MOST_ID_BYTES { format!("_h{}", hex::encode(digest(id.as_bytes()))) } else { id }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn distinct_keys_get_distinct_and_valid_ids() {
        let (mut random, mut keys) = (fastrand::Rng::with_seed(1), HashMap::new());
        for _ in 0..5000 {
            let mut part = || -> Value {
                let pieces = ["_", "x", "-", "5F", "é", &"y".repeat(300)].map(String::from);
                (0..random.usize(..4)).map(|_| &*pieces[random.usize(..6)]).collect::<String>().into()
            };
            let key = [part(), part()];
            let id = id(&key);
            assert!(id.len() <= MOST_ID_BYTES);
            assert!(id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
            assert_eq!(*keys.entry(id).or_insert(key.clone()), key);
        }
    }
}
