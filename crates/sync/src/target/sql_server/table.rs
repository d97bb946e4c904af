//! A target table as it is or will be, and the T-SQL for it. Its rows are `t`, and staged ones `s`.

use std::sync::Arc;

use rowtide_db::{Error, Result, Value, quote};
use rowtide_model::TableName;
use rowtide_sqlserver::catalog::{self, DEFAULT_SCHEMA, OWN_PREFIX};
use rowtide_sqlserver::{Column, Server, sql};

use super::{blame, cells, history, types};
use crate::rows::Rows;
use crate::shape::{Form, Shape, meta};
use crate::target::{Place, ownership};

pub(super) struct Table {
    pub shape: Arc<Shape>,
    pub name: TableName,
    pub tag: String,
    pub exists: bool,
    pub has_load: bool,
    /// One for each of the shape's columns.
    pub columns: Vec<Column>,
}

/// Where a shape's table is. Each engine's default schema is `dbo` here.
pub(in crate::target) fn place(name: &TableName) -> TableName {
    let is_default = ["public", "main"].contains(&&*name.schema);
    TableName::new(if is_default { DEFAULT_SCHEMA } else { &name.schema }, &name.table)
}

pub(super) fn list<'a>(prefix: &str, columns: impl IntoIterator<Item = &'a Column>) -> String {
    columns
        .into_iter()
        .map(|column| format!("{prefix}{}", quote(&column.name)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// For `CREATE TABLE` and `ALTER TABLE`.
pub(super) fn definition(column: &Column) -> String {
    let null = if column.is_nullable { "NULL" } else { "NOT NULL" };
    format!("{} {}{} {null}", quote(&column.name), column.declared_type(), column.collate())
}

/// The condition that `t` and `s` have one value in a column. `=` may overlook letter case, and always
/// overlooks an offset, and spaces or zeros at the end.
pub(super) fn is_equal(column: &Column) -> String {
    let [t, s] = ["t", "s"].map(|alias| column.select(&format!("{alias}.{}", quote(&column.name))));
    let is_as_long = format!("DATALENGTH({t}) = DATALENGTH({s})");
    if column.carrier().starts_with("varbinary") {
        format!("{t} = {s} AND {is_as_long}")
    } else if column.collation.is_some() || column.is_large() {
        format!("{t} COLLATE {} = {s} AND {is_as_long}", types::EXACT)
    } else if column.has_offset() {
        format!("{t} = {s} AND DATEPART(TZOFFSET, {t}) = DATEPART(TZOFFSET, {s})")
    } else {
        format!("{t} = {s}")
    }
}

/// The same, or both NULL.
pub(super) fn is_alike(column: &Column) -> String {
    format!("({} OR t.{1} IS NULL AND s.{1} IS NULL)", is_equal(column), quote(&column.name))
}

impl Table {
    pub fn resolve(server: &mut Server, shape: &Arc<Shape>) -> Result<Table> {
        if shape.form == Form::Events {
            history::admit(shape)?;
        }
        let name = place(&shape.name);
        let tag = ownership::tag(&name.schema.to_lowercase(), &name.table.to_lowercase());
        let found = catalog::describe(server, &name)?;
        let columns = match &found {
            Some(found) => {
                refuse_dropping_index(server, found).and_then(|()| existing_columns(found, shape))?
            }
            None => (0..shape.columns.len()).map(|place| types::new_column(shape, place)).collect(),
        };
        let mut table =
            Table { shape: shape.clone(), name, tag, exists: found.is_some(), has_load: false, columns };
        if let Some(load) = catalog::describe(server, &table.load_name())? {
            let has = |own: &Column| {
                load.column(&own.name).is_some_and(|it| it.declared_type() == own.declared_type())
            };
            table.has_load = table.columns.iter().all(has);
        }
        // Temporary tables would have the server's collation, and not the database's.
        let collation = server.collation()?;
        for column in table.columns.iter_mut().filter(|column| column.is_text()) {
            column.collation.get_or_insert_with(|| collation.clone());
        }
        Ok(table)
    }

    fn load_name(&self) -> TableName {
        TableName::new(&self.name.schema, format!("{OWN_PREFIX}load_{}", self.tag))
    }

    pub fn sql(&self, place: Place) -> String {
        match place {
            Place::Table => sql::table(&self.name),
            Place::Load => sql::table(&self.load_name()),
        }
    }

    pub fn key(&self) -> impl Iterator<Item = &Column> {
        self.shape.key.iter().map(|&place| &self.columns[place])
    }

    /// The columns that come from the source's table.
    pub fn data(&self) -> impl Iterator<Item = &Column> {
        self.columns
            .iter()
            .zip(&self.shape.columns)
            .filter(|(_, field)| field.id != 0)
            .map(|(column, _)| column)
    }

    pub fn is_history(&self) -> bool {
        self.shape.form == Form::Events
    }

    /// A history as the table of its present rows.
    pub fn without_event_columns(self) -> Table {
        let (columns, fields): (Vec<_>, Vec<_>) =
            (self.data().cloned().collect(), self.shape.data().cloned().collect());
        let key = self.shape.key.iter().map(|place| place - (self.columns.len() - columns.len())).collect();
        let shape = Shape { form: Form::Mirror, columns: fields, key, ..(*self.shape).clone() };
        Table { shape: shape.into(), columns, ..self }
    }

    /// The columns that the sync writes there.
    pub fn written(&self, place: Place) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(move |column| place == Place::Load || !column.is_generated())
    }

    pub fn is_soft(&self) -> bool {
        self.shape.form == Form::SoftDelete
    }

    /// The condition that the table's row `t` is not marked as deleted.
    pub fn is_live(&self) -> String {
        if self.is_soft() { format!("t.{} IS NULL", quote(meta::DELETED_AT)) } else { "1 = 1".into() }
    }

    /// The condition that `t` and `s` have one key, spelled alike. So of two keys that only the
    /// target confuses, the second is refused and does not replace the first.
    pub fn same_key(&self) -> String {
        let same = |column: &Column| match format!("t.{0} = s.{0}", quote(&column.name)) {
            indexed if column.has_spellings() => format!("{indexed} AND {}", is_equal(column)),
            indexed => indexed,
        };
        self.key().map(same).collect::<Vec<_>>().join(" AND ")
    }

    /// The condition that `rows` has no row with the key of `t`.
    pub fn is_missing_from(&self, rows: &str) -> String {
        format!("NOT EXISTS (SELECT 1 FROM {rows} s WHERE {})", self.same_key())
    }

    pub fn create_load(&self, server: &mut Server) -> Result<()> {
        let (schema, load) = (&self.name.schema, self.sql(Place::Load));
        let create_schema = sql::text(&format!("CREATE SCHEMA {}", quote(schema)));
        server.batch(&format!("IF SCHEMA_ID({}) IS NULL EXEC ({create_schema})", sql::text(schema)))?;
        let deleted_at = self.is_soft().then(types::deleted_at);
        let columns = self.columns.iter().chain(&deleted_at).map(definition).collect::<Vec<_>>().join(", ");
        server.batch(&format!("DROP TABLE IF EXISTS {load}"))?;
        server.batch(&match self.is_history() {
            true => format!("CREATE TABLE {load} ({columns}); {}", history::indexes(self)),
            false => format!("CREATE TABLE {load} ({columns}, PRIMARY KEY ({}))", list("", self.key())),
        })
    }

    pub fn append(&self, server: &mut Server, place: Place, rows: &Rows) -> Result<()> {
        let staged = self.stage_rows(server, place, &[rows])?;
        server.batch(&self.insert(place, &staged, "1 = 1"))
    }

    /// The statement that adds those of the rows `s` which meet a condition. Its count comes last.
    pub fn insert(&self, place: Place, rows: &str, condition: &str) -> String {
        let (table, columns) = (self.sql(place), list("", self.written(place)));
        format!(
            "INSERT INTO {table} ({columns}) SELECT {} FROM {rows} s WHERE {condition}",
            list("s.", self.written(place))
        )
    }

    /// Returns, as SQL, a table of these rows in the table's types. It lasts until the next call for that place.
    pub fn stage_rows(&self, server: &mut Server, place: Place, parts: &[&Rows]) -> Result<String> {
        let places: Vec<_> = (0..self.columns.len()).collect();
        let rows = parts.iter().flat_map(|rows| rows.values()).map(|row| self.convert(&row?));
        self.stage(server, &format!("rows_{}", place as u8), &places, rows)
    }

    /// The same for keys. One that the table cannot hold is not there to be found.
    pub fn stage_keys(&self, server: &mut Server, place: Place, keys: &Rows) -> Result<String> {
        let convert = |key: Vec<Value>| {
            self.key().zip(&key).map(|(column, value)| cells::convert(value, column).ok()).collect()
        };
        let keys = keys.values().filter_map(|key| key.map(convert).transpose());
        self.stage(server, &format!("keys_{}", place as u8), &self.shape.key, keys)
    }

    pub fn convert(&self, row: &[Value]) -> Result<Vec<Value>> {
        let cell = |(value, column): (&Value, &Column)| {
            cells::convert(value, column).map_err(|cause| blame::unfit(self, row, Some(column), cause))
        };
        row.iter().zip(&self.columns).map(cell).collect()
    }

    fn stage(
        &self,
        server: &mut Server,
        purpose: &str,
        places: &[usize],
        rows: impl Iterator<Item = Result<Vec<Value>>>,
    ) -> Result<String> {
        let (name, sent) = (format!("#{purpose}_{}", self.tag), format!("#sent_{}", self.tag));
        let columns: Vec<_> = places.iter().map(|&place| &self.columns[place]).collect();
        let each = |write: fn(usize, &Column) -> String| {
            let written = columns.iter().enumerate().map(|(place, column)| write(place, column));
            written.collect::<Vec<_>>().join(", ")
        };
        // Microsoft warns against dropping and creating a table in one batch.
        server.batch(&format!("DROP TABLE IF EXISTS {name}; DROP TABLE IF EXISTS {sent}"))?;
        server.batch(&format!(
            "CREATE TABLE {name} ({}); CREATE TABLE {sent} ({})",
            each(|_, column| definition(column)),
            each(|place, column| format!("c{place} {} NULL", column.carrier())),
        ))?;
        server.load(&sent, &columns, rows)?;
        server.batch(&format!(
            "INSERT INTO {name} SELECT {} FROM {sent}; CREATE INDEX staged_key ON {name} ({})",
            each(|place, column| format!("CAST(c{place} AS {})", column.declared_type())),
            list("", self.key()),
        ))?;
        Ok(name)
    }
}

fn refuse_dropping_index(server: &mut Server, table: &catalog::Table) -> Result<()> {
    let Some(index) = catalog::index_that_drops_rows(server, table)? else { return Ok(()) };
    Err(Error::invalid(format!(
        "the index {index} of the target's {} would drop rows with no error",
        table.name
    ))
    .fix("create it again without IGNORE_DUP_KEY"))
}

fn existing_columns(found: &catalog::Table, shape: &Shape) -> Result<Vec<Column>> {
    let (name, table) = (&found.name, sql::table(&found.name));
    let existing = |wanted: Column| {
        found.column(&wanted.name).cloned().ok_or_else(|| {
            Error::invalid(format!("the target's {name} has no column {}", wanted.name)).fix(format!(
                "ALTER TABLE {table} ADD {}, or drop the table and let the sync create it",
                definition(&wanted)
            ))
        })
    };
    let columns = (0..shape.columns.len()).map(|place| existing(types::new_column(shape, place)));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    if shape.form == Form::Events {
        return Ok(columns);
    }
    if shape.form == Form::SoftDelete {
        existing(types::deleted_at())?;
    }
    shape.key.iter().for_each(|&place| columns[place].is_nullable = false);
    let key = || shape.key.iter().map(|&place| &columns[place]);
    let is_on_key =
        |index: &Vec<String>| index.len() == shape.key.len() && key().all(|it| index.contains(&it.name));
    if !found.unique_indexes.iter().any(is_on_key) {
        let key = list("", key());
        return Err(Error::invalid(format!("the target's {name} has no unique index on ({key})"))
            .fix(format!("CREATE UNIQUE INDEX … ON {table} ({key}), or drop the table")));
    }
    Ok(columns)
}
