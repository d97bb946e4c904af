use rowtide_model::{TableName, Value};

/// The kind of database, with the small ways in which its SQL differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Engine {
    Postgres,
    Sqlite,
}

/// An identifier as SQL, on either engine.
pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

impl Engine {
    /// The one of two spellings that this engine uses.
    pub fn pick<T>(self, postgres: T, sqlite: T) -> T {
        match self {
            Engine::Postgres => postgres,
            Engine::Sqlite => sqlite,
        }
    }

    /// A user's table, as SQL.
    pub fn table(self, name: &TableName) -> String {
        match self {
            Engine::Postgres => format!("{}.{}", quote(&name.schema), quote(&name.table)),
            Engine::Sqlite => quote(&name.table),
        }
    }

    /// One of our own objects, as SQL. SQLite has no schemas, so there the schema is a prefix.
    pub fn own_object(self, schema: &str, name: &str) -> String {
        match self {
            Engine::Postgres => format!("{schema}.{}", quote(name)),
            Engine::Sqlite => quote(&format!("{schema}_{name}")),
        }
    }

    /// A string literal, for the places where SQL takes no parameter.
    pub fn text(self, text: &str) -> String {
        let doubled = text.replace('\'', "''");
        match self {
            Engine::Postgres if text.contains('\\') => format!("E'{}'", doubled.replace('\\', "\\\\")),
            _ => format!("'{doubled}'"),
        }
    }

    /// A binary literal.
    pub fn bytes(self, bytes: &[u8]) -> String {
        match self {
            Engine::Postgres => format!("E'\\\\x{}'::bytea", hex::encode(bytes)),
            Engine::Sqlite => format!("x'{}'", hex::encode(bytes)),
        }
    }

    /// Any value as a literal. On PostgreSQL it takes the type of whatever it is compared with.
    pub fn literal(self, value: &Value) -> String {
        match (value, self) {
            (Value::Null, _) => "NULL".into(),
            (Value::Bytes(bytes), _) => self.bytes(bytes),
            (Value::Bool(_) | Value::Int(_), Engine::Sqlite) => value.to_string(),
            (Value::Float(_), Engine::Sqlite) => value.to_string().replace("Infinity", "9e999"),
            (Value::Text(text), Engine::Sqlite) if text.contains('\0') => {
                format!("CAST({} AS TEXT)", self.bytes(text.as_bytes()))
            }
            _ => self.text(&value.to_string()),
        }
    }

    /// The same for a row, with commas between its values.
    pub fn literals(self, values: &[Value]) -> String {
        values.iter().map(|value| self.literal(value)).collect::<Vec<_>>().join(", ")
    }

    /// Whether two exact identifiers name the same thing.
    pub fn same_name(self, a: &str, b: &str) -> bool {
        self.pick(a == b, a.eq_ignore_ascii_case(b))
    }
}
