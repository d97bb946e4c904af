//! Reading one table for a sync: its chosen columns, masked, and its rows that pass the filter.
//!
//! Copies and changes go through the same outer query, so they cannot disagree.

mod chunks;
mod portion;
mod reading;
pub(crate) mod spellings;
pub(crate) mod sql_server;
mod times;

use std::sync::Arc;

use rowtide_db::{Connection, Engine, Error, Result, catalog, params, quote};
use rowtide_model::TableName;
use rowtide_sqlserver::catalog::DEFAULT_SCHEMA;

pub(crate) use self::chunks::{Chunk, Chunker, Cursor, copy};
pub(crate) use self::portion::Portion;
use crate::definition::{Definition, FeedKind, KnownColumn, Mask, Mode};
use crate::feed::Source;
use crate::json;
use crate::mask::MaskKey;
use crate::rows::Encoding;
use crate::shape::{Field, Form, Shape, meta};
use crate::target::{Habits, Nature};
use crate::upstream::Upstream;

pub(crate) struct Extraction {
    pub source: Source,
    pub shape: Arc<Shape>,
    pub habits: Habits,
    /// One for each of the source's columns.
    known: Vec<KnownColumn>,
    filter: Option<String>,
    times: Vec<times::Fitting>,
    spellings: Option<spellings::Spellings>,
    mode: Mode,
    feed: FeedKind,
    /// Whether every column's binary form reads back.
    offers_binary: bool,
    encoding: Encoding,
    mask_key: Option<MaskKey>,
}

impl Extraction {
    /// The definition must have followed the source.
    pub fn new<U: Upstream>(
        db: &mut U,
        definition: &Definition,
        mut source: Source,
        nature: Nature,
    ) -> Result<Extraction> {
        let (engine, table) = (db.engine(), &definition.tables[&source.name.to_string()]);
        if U::IS_HOME && table.filter.is_some() {
            let mut collations = catalog::collations(db.home(), &source.name)?;
            source.columns.iter_mut().for_each(|column| column.collation = collations.remove(&column.name));
        }
        let times = times::plan(&mut source, &table.columns, definition.times, db.has_coarse_target());
        let form = match (definition.mode, nature) {
            (Mode::History, _) | (_, Nature::Stream) => Form::Events,
            (Mode::Mirror, _) => Form::Mirror,
            (Mode::SoftDelete, _) => Form::SoftDelete,
        };
        let mut columns =
            if form == Form::Events { event_columns(engine, definition.feed) } else { Vec::new() };
        for (known, column) in
            table.columns.iter().zip(&source.columns).filter(|(known, _)| known.is_included)
        {
            columns.push(Field {
                id: known.id,
                name: known.target_name.clone().unwrap_or_else(|| definition.names.apply(&known.name)),
                type_name: if known.mask == Mask::Hash { "text".into() } else { column.type_name.clone() },
            });
        }
        // To T-SQL clients of the target, `public` is `dbo` again.
        let is_default = !U::IS_HOME && nature == Nature::Tables && source.name.schema == DEFAULT_SCHEMA;
        let schema = if is_default { "public" } else { &source.name.schema };
        let name = TableName::new(
            definition.schema.clone().unwrap_or_else(|| definition.names.apply(schema)),
            table.target_name.clone().unwrap_or_else(|| definition.names.apply(&source.name.table)),
        );
        let shape = Shape {
            key: key_places(&source, &table.columns, &columns)?,
            name,
            source: source.name.clone(),
            form,
            engine,
            columns,
            key_is_deferrable: source.key_is_deferrable,
        };
        check_names(&shape)?;
        let extraction = Extraction {
            offers_binary: U::IS_HOME && engine == Engine::Postgres && has_binary_forms(db.home(), &shape)?,
            source,
            shape: shape.into(),
            habits: Habits::default(),
            known: table.columns.clone(),
            filter: table.filter.clone(),
            times,
            spellings: None,
            mode: definition.mode,
            feed: definition.feed,
            encoding: Encoding::Values,
            mask_key: None,
        };
        if !U::IS_HOME {
            sql_server::admit(&extraction)?;
        }
        Ok(extraction)
    }

    pub fn hashes(&self) -> bool {
        self.included().any(|(_, known)| known.mask == Mask::Hash)
    }

    pub fn hashes_key(&self) -> bool {
        self.source.key.iter().any(|&place| self.known[place].mask == Mask::Hash)
    }

    /// Must be called before any reading. The key is by default the environment's.
    pub fn prepare(&mut self, wanted: Encoding, mask_key: Option<&MaskKey>) -> Result<()> {
        self.encoding = if self.offers_binary { wanted } else { Encoding::Values };
        if self.hashes() {
            self.mask_key = Some(mask_key.cloned().map_or_else(MaskKey::from_environment, Ok)?);
        }
        Ok(())
    }

    pub fn key_fingerprint(&self) -> Option<String> {
        self.mask_key.as_ref().map(MaskKey::fingerprint)
    }

    /// All that decides which rows and values the target gets, besides the shape.
    pub fn recipe(&self) -> String {
        let masked = self.included().filter(|(_, known)| known.mask != Mask::None);
        let masks: Vec<_> = masked.map(|(_, known)| (known.id, known.mask)).collect();
        let times: Vec<_> = self.times.iter().map(times::Fitting::recipe).collect();
        json::write(&(&self.filter, masks, times))
    }

    /// The ids of all of the source's columns.
    pub fn column_ids(&self) -> Vec<u32> {
        self.known.iter().map(|known| known.id).collect()
    }

    pub fn may_hide_values(&self, id: u32) -> bool {
        self.known
            .iter()
            .zip(&self.source.columns)
            .any(|(known, column)| known.id == id && column.may_hide_values)
    }

    /// A filter is judged when a row changes, so it must depend on the row alone. Both engines ask
    /// just that of a partial index.
    pub fn check_filter(&self, db: &mut Connection) -> Result<()> {
        let Some(filter) = &self.filter else { return Ok(()) };
        let define =
            |(place, alias): (usize, String)| format!("{alias} {}", self.source.columns[place].type_name);
        let columns = self.filter_columns().map(define).collect::<Vec<_>>().join(", ");
        db.batch(&format!(r#"CREATE TEMP TABLE rowtide_filter ("__$one" int, {columns})"#))?;
        let index =
            format!("CREATE INDEX rowtide_filter_check ON rowtide_filter (\"__$one\") WHERE ({filter}\n)");
        let outcome = db.execute(&index, &[]);
        db.batch("DROP TABLE rowtide_filter")?;
        outcome.map(drop).map_err(|error| {
            if error.is_transient() {
                return error;
            }
            Error::invalid(format!("the row filter of {} is refused: {}", self.source.name, error.cause()))
                .fix("write a condition on the row's own columns, with no subquery and nothing like now()")
        })
    }

    /// How many of the shape's columns come before the table's.
    fn lead(&self) -> usize {
        self.shape.columns.iter().take_while(|field| field.id == 0).count()
    }

    fn included(&self) -> impl Iterator<Item = (usize, &KnownColumn)> {
        self.known.iter().enumerate().filter(|(_, known)| known.is_included)
    }

    fn filter_columns(&self) -> impl Iterator<Item = (usize, String)> {
        let known = self.known.iter().enumerate().filter(|_| self.filter.is_some());
        known.filter_map(|(place, known)| Some((place, quote(known.filter_name.as_ref()?))))
    }

    /// The columns that an inner query must have, with their aliases.
    fn inputs(&self) -> Vec<(usize, String)> {
        self.included().map(|(place, _)| (place, alias(place))).chain(self.filter_columns()).collect()
    }

    /// A column of the outer query. Hashing follows in [`reading`].
    fn output(&self, place: usize) -> String {
        let column = &self.source.columns[place];
        if let Some(native) = &column.native {
            return match self.known[place].mask {
                // T-SQL refuses a `CASE` whose only result is a bare NULL.
                Mask::Null => "CAST(NULL AS int)".into(),
                _ => native.select(&alias(place)),
            };
        }
        match (self.known[place].mask, self.shape.engine) {
            (Mask::Null, Engine::Sqlite) => "NULL".into(),
            (Mask::Null, _) => format!("CAST(NULL AS {})", column.type_name),
            (Mask::Hash, Engine::Postgres) => format!("CAST({} AS text)", alias(place)),
            _ => alias(place),
        }
    }

    fn outputs(&self) -> impl Iterator<Item = String> {
        self.included().map(|(place, _)| self.output(place))
    }

    /// The line break ends any comment.
    fn condition(&self) -> String {
        self.filter.as_ref().map_or("1 = 1".into(), |filter| format!("({filter}\n)"))
    }
}

fn alias(place: usize) -> String {
    format!("\"__${place}\"")
}

fn event_columns(engine: Engine, feed: FeedKind) -> Vec<Field> {
    let (bytes, time) = engine.pick(("bytea", "timestamp with time zone"), ("BLOB", "timestamptz"));
    let operation = (meta::OPERATION, "integer");
    let columns = match feed {
        FeedKind::Cdc => {
            vec![
                (meta::LSN, bytes),
                (meta::SEQVAL, bytes),
                operation,
                (meta::MASK, bytes),
                (meta::COMMIT_TIME, time),
            ]
        }
        FeedKind::Tracking => vec![(meta::VERSION, "bigint"), operation],
    };
    columns
        .into_iter()
        .map(|(name, type_name)| Field { id: 0, name: name.into(), type_name: type_name.into() })
        .collect()
}

fn key_places(source: &Source, known: &[KnownColumn], columns: &[Field]) -> Result<Vec<usize>> {
    if source.key.is_empty() {
        return Err(Error::invalid(format!(
            "{} has no key, so a sync cannot tell its rows apart",
            source.name
        ))
        .fix(
            "add a primary key, or capture it with `rowtide enable --index`; generated columns will not do",
        ));
    }
    let place = |known: &KnownColumn| {
        columns.iter().position(|field| field.id == known.id && known.mask != Mask::Null).ok_or_else(|| {
            Error::invalid(format!(
                "{} is part of the key of {}, so the target needs it",
                known.name, source.name
            ))
            .fix("name it among the columns; a hash can hide it")
        })
    };
    source.key.iter().map(|&key| place(&known[key])).collect()
}

fn check_names(shape: &Shape) -> Result<()> {
    let mut names = std::collections::HashSet::new();
    match shape.data().find(|field| field.name.starts_with(meta::PREFIX) || !names.insert(&field.name)) {
        None => Ok(()),
        Some(field) => {
            Err(Error::invalid(format!("in {}, the column name {} is taken", shape.name, field.name))
                .fix("give the column another with --rename-column"))
        }
    }
}

fn has_binary_forms(db: &mut Connection, shape: &Shape) -> Result<bool> {
    let types: std::collections::BTreeSet<_> = shape.data().map(|field| &field.type_name).collect();
    for type_name in types {
        let id = db.query_one("SELECT $1::regtype::oid", params![type_name])?;
        if !catalog::postgres_type(db, id, -1)?.shares_binary_form {
            return Ok(false);
        }
    }
    Ok(true)
}
