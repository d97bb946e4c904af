use std::io::{self, Write};

use crate::Value;

/// Writes rows as flat JSON objects that share their keys.
pub struct JsonLines(Vec<String>);

impl JsonLines {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a str>) -> JsonLines {
        JsonLines(columns.into_iter().map(|name| format!("{}:", serde_json::Value::from(name))).collect())
    }

    pub fn write<'a>(
        &self,
        out: &mut impl Write,
        row: impl IntoIterator<Item = &'a Value>,
    ) -> io::Result<()> {
        for (place, (key, value)) in self.0.iter().zip(row).enumerate() {
            out.write_all(if place == 0 { b"{" } else { b"," })?;
            out.write_all(key.as_bytes())?;
            value.write_json(out)?;
        }
        out.write_all(b"}\n")
    }
}
