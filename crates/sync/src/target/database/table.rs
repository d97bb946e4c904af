//! A target table as it is or will be, checked against the shape that it must take.

use std::sync::Arc;

use rowtide_db::catalog::{self, Column, Conversion, Fit, TableKind};
use rowtide_db::{Connection, Engine, Error, Result, Value, bulk, params, quote};
use rowtide_model::{ColumnType, TableName};

use super::blame;
use crate::rows::{Encoding, Rows};
use crate::shape::{Field, Form, Shape, meta};
use crate::target::{Place, ownership};

pub(super) const LOAD_PREFIX: &str = "rowtide_load_";

pub(super) struct Table {
    pub shape: Arc<Shape>,
    pub engine: Engine,
    pub name: TableName,
    /// Tells this table's helper tables from others', in few characters.
    pub tag: String,
    pub exists: bool,
    pub has_load: bool,
    /// One for each of the shape's columns.
    pub columns: Vec<Column>,
    /// The stored columns that the sync does not fill.
    pub extra_columns: Vec<String>,
    pub has_other_unique_index: bool,
    pub has_foreign_keys: bool,
    /// Whether deleting a row does something at once to rows that refer to it.
    pub has_delete_actions: bool,
    table_sql: String,
    load_sql: String,
    conversions: Vec<Conversion>,
}

/// Where a shape's table is on this engine.
pub(crate) fn place(engine: Engine, shape: &Shape) -> TableName {
    let TableName { schema, table } = &shape.name;
    let is_unnamed = shape.engine == Engine::Sqlite && schema == "main";
    TableName::new(engine.pick(if is_unnamed { "public" } else { schema }, "main"), table)
}

/// The type that a new column gets.
pub(super) fn wanted_type(engine: Engine, shape: &Shape, field: &Field) -> String {
    catalog::counterpart(shape.engine, &field.type_name, engine)
}

pub(super) fn find<'a>(engine: Engine, table: &'a catalog::Table, name: &str) -> Option<&'a Column> {
    table.columns.iter().find(|column| engine.same_name(&column.name, name))
}

impl Table {
    pub fn resolve(db: &mut Connection, shape: &Arc<Shape>) -> Result<Table> {
        let engine = db.engine();
        let name = place(engine, shape);
        check_names(engine, &name, shape)?;
        let folded = engine.pick(name.table.clone(), name.table.to_ascii_lowercase());
        let tag = ownership::tag(&name.schema, &folded);
        let load_name = TableName::new(&name.schema, format!("{LOAD_PREFIX}{tag}"));
        let found = catalog::describe(db, &name)?;
        let columns = match &found {
            Some(found) => existing_columns(engine, found, shape)?,
            None => shape.columns.iter().map(|field| new_column(engine, shape, field)).collect(),
        };
        let is_alike = |load: catalog::Table| {
            let same_type = |a: &Column, b: &Column| a.declared_type == b.declared_type;
            columns.iter().all(|column| load.column(&column.name).is_some_and(|twin| same_type(twin, column)))
        };
        let conversion =
            |(field, column): (&Field, _)| Conversion::new(shape.engine, &field.type_name, engine, column);
        let mut table = Table {
            shape: shape.clone(),
            engine,
            table_sql: engine.table(&name),
            load_sql: engine.table(&load_name),
            name,
            tag,
            exists: found.is_some(),
            has_load: catalog::describe(db, &load_name)?.is_some_and(is_alike),
            conversions: shape.columns.iter().zip(&columns).map(conversion).collect(),
            columns,
            extra_columns: Vec::new(),
            has_other_unique_index: false,
            has_foreign_keys: false,
            has_delete_actions: false,
        };
        if let Some(found) = found {
            table.check_constraints(db, &found)?;
        }
        Ok(table)
    }

    fn check_constraints(&mut self, db: &mut Connection, found: &catalog::Table) -> Result<()> {
        let (names, key) = (self.names(), self.key());
        let is_extra = |column: &&Column| !names.contains(&&*column.name) && !column.is_generated;
        let extra: Vec<_> = found.columns.iter().filter(is_extra).map(|column| column.name.clone()).collect();
        let is_on_key = |index: &catalog::UniqueIndex| {
            let has = |name: &&str| index.columns.iter().any(|column| column.as_deref() == Some(name));
            !index.is_partial && index.columns.len() == key.len() && key.iter().all(has)
        };
        if self.shape.form != Form::Events && !found.unique_indexes.iter().any(is_on_key) {
            let key = super::list("", key);
            return Err(Error::invalid(format!("the target's {} has no unique index on ({key})", self.name))
                .fix(format!("CREATE UNIQUE INDEX … ON {} ({key}), or drop the table", self.table_sql)));
        }
        if self.shape.form == Form::SoftDelete && !extra.iter().any(|name| name == meta::DELETED_AT) {
            return Err(lacks(self.engine, found, meta::DELETED_AT, self.engine.pick("timestamptz", "TEXT")));
        }
        self.has_other_unique_index = !found.unique_indexes.iter().all(is_on_key);
        self.extra_columns = extra;
        if self.engine == Engine::Postgres {
            // A partition may have constraints of its own. Both ends of a foreign key have triggers.
            let has_partition_index: bool;
            (self.has_foreign_keys, self.has_delete_actions, has_partition_index) = db.query_one(
                "WITH tree AS (SELECT $1::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1::oid)) AS members),
                 keys AS (SELECT confrelid = tgrelid AND confdeltype <> 'a' AS acts FROM tree, pg_trigger
                          JOIN pg_constraint c ON c.oid = tgconstraint WHERE tgrelid = ANY (members) AND contype = 'f')
                 SELECT EXISTS (SELECT FROM keys), EXISTS (SELECT FROM keys WHERE acts), EXISTS (
                     SELECT FROM tree, pg_index JOIN pg_class c ON c.oid = indexrelid
                     WHERE indrelid = ANY (members) AND indrelid <> $1 AND indisunique AND NOT relispartition)",
                params![found.id],
            )?;
            self.has_other_unique_index |= has_partition_index;
        }
        Ok(())
    }

    pub fn sql(&self, place: Place) -> &str {
        match place {
            Place::Table => &self.table_sql,
            Place::Load => &self.load_sql,
        }
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }

    pub fn key(&self) -> Vec<&str> {
        self.shape.key.iter().map(|&place| self.columns[place].name.as_str()).collect()
    }

    pub fn is_integer(&self, name: &str) -> bool {
        let integers = [ColumnType::SmallInt, ColumnType::Int, ColumnType::BigInt];
        self.columns.iter().any(|column| column.name == name && integers.contains(&column.kind))
    }

    pub fn all_places(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    /// The condition that two aliases have the same key. SQLite uses the first one's collation.
    pub fn same_key(&self, a: &str, b: &str) -> String {
        let equal = |name: &str| format!("{a}.{0} = {b}.{0}", quote(name));
        self.key().into_iter().map(equal).collect::<Vec<_>>().join(" AND ")
    }

    /// The condition that `t` and `s` differ in a column, by however little.
    pub fn differs(&self, column: &str) -> String {
        let name = quote(column);
        match self.engine {
            Engine::Postgres => format!("record_image_ne(ROW(t.{name}), ROW(s.{name}))"),
            Engine::Sqlite => {
                format!("(t.{name} IS NOT s.{name} COLLATE BINARY OR typeof(t.{name}) <> typeof(s.{name}))")
            }
        }
    }

    /// These columns with their types, for `CREATE TABLE`.
    pub fn definitions(&self, places: &[usize]) -> Vec<String> {
        let define = |column: &Column| format!("{} {}", quote(&column.name), column.declared_type);
        places.iter().map(|&place| define(&self.columns[place])).collect()
    }

    pub fn encoding(&self) -> Encoding {
        let is_same = |(field, column): (&Field, &Column)| field.type_name == column.declared_type;
        let is_native = [self.engine, self.shape.engine] == [Engine::Postgres; 2];
        match is_native && self.shape.columns.iter().zip(&self.columns).all(is_same) {
            true => Encoding::PostgresBinary,
            false => Encoding::Values,
        }
    }

    pub fn insert(&self, db: &mut Connection, into: &str, rows: &Rows) -> Result<()> {
        self.insert_columns(db, into, &self.all_places(), rows)
    }

    /// Inserts rows that have only the columns at these places.
    pub fn insert_columns(
        &self,
        db: &mut Connection,
        into: &str,
        places: &[usize],
        rows: &Rows,
    ) -> Result<()> {
        let names: Vec<_> = places.iter().map(|&place| self.columns[place].name.as_str()).collect();
        match rows.encoding() {
            _ if rows.is_empty() => Ok(()),
            Encoding::PostgresBinary => {
                bulk::insert_binary(db, into, &names, |send| rows.for_each_block(send))
            }
            Encoding::Values => bulk::insert(db, into, &names, |send| {
                rows.values().try_for_each(|row| send(&self.convert(places, row?)?))
            }),
        }
    }

    fn convert(&self, places: &[usize], mut row: Vec<Value>) -> Result<Vec<Value>> {
        for (index, &place) in places.iter().enumerate() {
            let is_key = self.shape.form != Form::Events && self.shape.key.contains(&place);
            let outcome = match &mut row[index] {
                // SQLite would make a key up.
                Value::Null if is_key => Err("a key cannot be NULL"),
                value => self.conversions[place].apply(value),
            };
            if let Err(cause) = outcome {
                let value_at =
                    |key: &usize| places.iter().position(|place| place == key).map(|at| row[at].clone());
                let key: Vec<_> = self.shape.key.iter().filter_map(value_at).collect();
                return Err(blame::unfit(self, &key, Some(place), cause));
            }
        }
        Ok(row)
    }
}

/// PostgreSQL would cut a long name short, and then it is not the one that we look for.
fn check_names(engine: Engine, name: &TableName, shape: &Shape) -> Result<()> {
    let view = (shape.form == Form::Events).then(|| super::history::view_name(name).table);
    let names = shape.names().into_iter().chain([&*name.schema, &name.table]).chain(view.as_deref());
    if let Some(long) =
        names.into_iter().find(|name| engine == Engine::Postgres && name.len() > catalog::POSTGRES_NAME_BYTES)
    {
        return Err(Error::invalid(format!("the name {long} is longer than PostgreSQL's 63 bytes"))
            .fix("choose a shorter one with --rename or --rename-column"));
    }
    if catalog::is_internal(engine, name) {
        return Err(Error::invalid(format!(
            "in the target, the name {name} is rowtide's or the database's own"
        ))
        .fix("give another --schema or --rename"));
    }
    Ok(())
}

fn new_column(engine: Engine, shape: &Shape, field: &Field) -> Column {
    let type_name = wanted_type(engine, shape, field);
    Column {
        id: 0,
        name: field.name.clone(),
        kind: catalog::column_type(engine, &type_name),
        declared_type: type_name.clone(),
        portable_type: type_name,
        is_nullable: true,
        is_generated: false,
        default: None,
    }
}

fn existing_columns(engine: Engine, found: &catalog::Table, shape: &Shape) -> Result<Vec<Column>> {
    if matches!(found.kind, TableKind::View | TableKind::External) {
        return Err(Error::invalid(format!("the target's {} is no ordinary table", found.name))
            .fix("give another --schema or --rename"));
    }
    let check = |field: &Field| {
        let wanted = wanted_type(engine, shape, field);
        let column =
            find(engine, found, &field.name).ok_or_else(|| lacks(engine, found, &field.name, &wanted))?;
        let is_loose = shape.engine == Engine::Sqlite && column.kind != ColumnType::Real;
        if catalog::fit(engine, &column.portable_type, &wanted) == Fit::Never && !is_loose {
            let (table, name, actual) = (&found.name, &column.name, &column.declared_type);
            return Err(Error::invalid(format!(
                "in the target's {table}, the column {name} is {actual}, which would change {} values",
                field.type_name
            ))
            .fix(format!("change its type to {wanted}, or leave it out with --exclude-columns")));
        }
        Ok(column.clone())
    };
    shape.columns.iter().map(check).collect()
}

fn lacks(engine: Engine, table: &catalog::Table, column: &str, type_name: &str) -> Error {
    Error::invalid(format!("the target's {} has no column {column}", table.name)).fix(format!(
        "ALTER TABLE {} ADD {} {type_name}, or drop the table and let the sync create it",
        engine.table(&table.name),
        quote(column)
    ))
}
