//! A column's type: how it is read, what it becomes elsewhere, and how values are sent to it.

use rowtide_db::{Value, record};
use tiberius::ColumnData;

use crate::sql;

record! {
    /// A row of `sys.columns`.
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct Column {
        pub table_id: i32,
        pub id: i32,
        pub name: String,
        /// The system type under any alias, with no size.
        pub base_type: String,
        /// In bytes, or -1 with no limit.
        pub max_length: i32,
        pub precision: i32,
        /// Also the digits of a second.
        pub scale: i32,
        pub collation: Option<String>,
        pub is_nullable: bool,
        pub is_identity: bool,
        pub is_computed: bool,
        pub is_masked: bool,
        pub is_encrypted: bool,
    }
}

impl Column {
    /// The most characters or bytes, if it is text or binary with a limit.
    pub fn length(&self) -> Option<i32> {
        match &*self.base_type {
            _ if self.max_length < 0 => None,
            "nchar" | "nvarchar" => Some(self.max_length / 2),
            "char" | "varchar" | "binary" | "varbinary" | "timestamp" => Some(self.max_length),
            _ => None,
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(&*self.base_type, "char" | "varchar" | "nchar" | "nvarchar")
    }

    /// Change Data Capture stores no old value of such a column.
    pub fn is_legacy_large(&self) -> bool {
        matches!(&*self.base_type, "text" | "ntext" | "image")
    }

    /// Change Data Capture stores the old value of such a column only if it has changed.
    pub fn is_large(&self) -> bool {
        self.max_length < 0
    }

    /// Whether only the server writes it.
    pub fn is_generated(&self) -> bool {
        self.is_computed || self.base_type == "timestamp"
    }

    /// As T-SQL declares it.
    pub fn declared_type(&self) -> String {
        let Column { base_type, precision, scale, .. } = self;
        match (base_type.as_str(), self.length()) {
            ("timestamp", _) => "binary(8)".into(),
            (_, Some(length)) => format!("{base_type}({length})"),
            ("varchar" | "nvarchar" | "varbinary", None) => format!("{base_type}(max)"),
            ("decimal" | "numeric", _) => format!("{base_type}({precision},{scale})"),
            ("time" | "datetime2" | "datetimeoffset", _) => format!("{base_type}({scale})"),
            _ => base_type.clone(),
        }
    }

    /// Whether it may hold more than a count of microseconds does: a seventh digit, or an offset.
    pub fn exceeds_microseconds(&self) -> bool {
        self.has_offset() || matches!(&*self.base_type, "time" | "datetime2") && self.scale == 7
    }

    pub fn has_offset(&self) -> bool {
        self.base_type == "datetimeoffset"
    }

    /// Whether the server takes values that differ for equal: by letter case, by spaces or zeros at
    /// their end, or by their offsets.
    pub fn has_spellings(&self) -> bool {
        self.is_text() || self.has_offset() || self.base_type == "varbinary"
    }

    /// The PostgreSQL type of its values, but with up to seven digits of a second. `None` if they have
    /// no one type.
    pub fn portable_type(&self) -> Option<String> {
        let (precision, scale) = (self.precision, self.scale);
        let name = match (&*self.base_type, self.length()) {
            ("char" | "nchar", Some(length)) => return Some(format!("character({length})")),
            ("varchar" | "nvarchar", Some(length)) => return Some(format!("character varying({length})")),
            ("decimal" | "numeric", _) => return Some(format!("numeric({precision},{scale})")),
            ("time", _) => return Some(format!("time({scale}) without time zone")),
            ("datetime2", _) => return Some(format!("timestamp({scale}) without time zone")),
            ("datetimeoffset", _) => return Some(format!("timestamp({scale}) with time zone")),
            ("bit", _) => "boolean",
            ("tinyint" | "smallint", _) => "smallint",
            ("int", _) => "integer",
            ("float", _) => "double precision",
            ("money", _) => "numeric(19,4)",
            ("smallmoney", _) => "numeric(10,4)",
            ("datetime", _) => "timestamp(3) without time zone",
            ("smalldatetime", _) => "timestamp(0) without time zone",
            ("uniqueidentifier", _) => "uuid",
            (same @ ("bigint" | "real" | "date"), _) => same,
            ("varchar" | "nvarchar" | "text" | "ntext" | "xml" | "json" | "vector", _) => "text",
            ("sql_variant", _) => return None,
            _ => "bytea",
        };
        Some(name.into())
    }

    /// The type to cast it to at the server, where the driver would read it inexactly or not at all.
    pub fn read_as(&self) -> Option<String> {
        let name = match (&*self.base_type, self.length()) {
            ("char" | "varchar", Some(length @ ..=4000)) => return Some(format!("nvarchar({length})")),
            ("char" | "varchar" | "text" | "ntext" | "xml" | "json" | "vector", _) => "nvarchar(max)",
            ("money" | "smallmoney", _) => "decimal(19,4)",
            ("binary" | "varbinary" | "timestamp", _) => return None,
            _ if self.portable_type()? == "bytea" => "varbinary(max)",
            _ => return None,
        };
        Some(name.into())
    }

    /// An expression of this column's values, in a form that is read exactly.
    pub fn select(&self, expression: &str) -> String {
        self.read_as().map_or(expression.into(), |type_name| format!("CAST({expression} AS {type_name})"))
    }

    /// A value that was read from it, in its own type and collation, so that an index on it serves a comparison.
    pub fn literal(&self, value: &Value) -> String {
        let plain = match (value, &*self.base_type) {
            (Value::Bytes(bytes), _) => sql::bytes(bytes),
            (Value::Bool(flag), _) => u8::from(*flag).to_string(),
            // With a space, the order of month and day would depend on the login's language.
            (Value::Text(text), "datetime" | "smalldatetime" | "datetime2" | "datetimeoffset") => {
                sql::text(&text.replace(' ', "T"))
            }
            (Value::Text(text), _) if self.is_text() => format!("({}){}", sql::text(text), self.collate()),
            (other, _) => sql::text(&other.to_string()),
        };
        format!("CAST({plain} AS {})", self.declared_type())
    }

    /// Its `COLLATE` clause after a space, if it is text.
    pub fn collate(&self) -> String {
        self.collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"))
    }

    /// The type in which its values are sent: one that the driver writes, and the server casts exactly.
    pub fn carrier(&self) -> String {
        match (self.carrier_null(), self.length().filter(|length| *length <= 4000)) {
            (ColumnData::Bit(_), _) => "bit".into(),
            (ColumnData::I64(_), _) => "bigint".into(),
            (ColumnData::F64(_), _) => "float".into(),
            (ColumnData::Binary(_), Some(length)) => format!("varbinary({length})"),
            (ColumnData::Binary(_), None) => "varbinary(max)".into(),
            (_, Some(length)) => format!("nvarchar({length}){}", self.collate()),
            _ if self.is_text() || self.is_large() || self.is_legacy_large() => {
                format!("nvarchar(max){}", self.collate())
            }
            _ => "nvarchar(50)".into(),
        }
    }

    pub(crate) fn carrier_null(&self) -> ColumnData<'static> {
        match self.portable_type().unwrap_or_default().as_str() {
            "boolean" => ColumnData::Bit(None),
            "smallint" | "integer" | "bigint" => ColumnData::I64(None),
            "real" | "double precision" => ColumnData::F64(None),
            "bytea" => ColumnData::Binary(None),
            _ => ColumnData::String(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_that_the_driver_misreads_are_cast() {
        for (base_type, max_length, portable, select) in [
            ("money", 8, Some("numeric(19,4)"), "CAST(c AS decimal(19,4))"),
            ("varchar", 8000, Some("character varying(8000)"), "CAST(c AS nvarchar(max))"),
            ("nvarchar", 20, Some("character varying(10)"), "c"),
            ("ntext", 16, Some("text"), "CAST(c AS nvarchar(max))"),
            ("image", 16, Some("bytea"), "CAST(c AS varbinary(max))"),
            ("xml", -1, Some("text"), "CAST(c AS nvarchar(max))"),
            ("geography", -1, Some("bytea"), "CAST(c AS varbinary(max))"),
            ("hierarchyid", 892, Some("bytea"), "CAST(c AS varbinary(max))"),
            ("timestamp", 8, Some("bytea"), "c"),
            ("sql_variant", 8016, None, "c"),
        ] {
            let column = Column { base_type: base_type.into(), max_length, ..Column::default() };
            assert_eq!(column.portable_type().as_deref(), portable, "{base_type}");
            assert_eq!(column.select("c"), select, "{base_type}");
        }
    }
}
