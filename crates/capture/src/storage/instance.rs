//! Capture instances and their columns.

use std::collections::HashMap;
use std::str::FromStr;

use jiff::Timestamp;
use rowtide_db::catalog::{self, Pattern};
use rowtide_db::{Connection, Engine, Error, Result, params, record};
use rowtide_model::{ColumnType, Lsn, TableName};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{is_installed, nothing_captured};
use crate::source::SourceColumn;

/// What `TRUNCATE` does to a captured PostgreSQL table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnTruncate {
    /// Each row is stored as a delete.
    #[default]
    Record,
    /// It stays quick, and consumers must reload.
    Gap,
    /// It fails, as in SQL Server.
    Refuse,
}

impl OnTruncate {
    pub fn name(self) -> &'static str {
        match self {
            OnTruncate::Record => "record",
            OnTruncate::Gap => "gap",
            OnTruncate::Refuse => "refuse",
        }
    }
}

impl FromStr for OnTruncate {
    type Err = Error;

    fn from_str(text: &str) -> Result<OnTruncate> {
        let choices = [OnTruncate::Record, OnTruncate::Gap, OnTruncate::Refuse];
        let choice = choices.into_iter().find(|choice| choice.name().eq_ignore_ascii_case(text));
        choice.ok_or_else(|| Error::invalid("choose record, gap or refuse"))
    }
}

/// One table's change table, with the settings it was enabled with.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// Never used again in this database.
    pub id: i32,
    pub name: String,
    /// The source's name, as far as capture has read.
    pub source: TableName,
    /// The source's OID on PostgreSQL.
    pub source_id: Option<u32>,
    /// False while the source is missing or cannot be captured. A gap is open then.
    pub is_attached: bool,
    /// The low-water mark: the least LSN that a range may start at.
    pub start_lsn: Lsn,
    pub role: Option<String>,
    /// The unique index that is, or last was, the key.
    pub index: Option<String>,
    /// Within a transaction, two rows may share a key: replaying changes by key would lose one.
    pub key_is_deferrable: bool,
    pub tablespace: Option<String>,
    /// Whether added columns are captured, and renamed ones renamed.
    pub follows_columns: bool,
    pub on_truncate: OnTruncate,
    pub created_at: Timestamp,
    /// By ordinal.
    pub columns: Vec<CapturedColumn>,
    pub(crate) wants_net_changes: bool,
    /// A table that takes this name takes the instance over.
    pub(crate) enabled_as: TableName,
    /// Transactions that committed earlier are not this instance's.
    pub(crate) capture_from: Lsn,
    pub(crate) shape: String,
}

record! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct CapturedColumn {
        /// Counts from 1, never changes, and is the column's bit in an update mask.
        pub ordinal: i32,
        /// The name in the change table.
        pub name: String,
        /// The name in the source. `None` once it is dropped, after which the column holds NULL.
        pub source_name: Option<String>,
        pub source_id: i32,
        pub declared_type: String,
        /// See [`catalog::Column::portable_type`].
        pub portable_type: String,
        /// The type in the change table; empty on SQLite.
        pub storage_type: String,
        pub(crate) is_binary: bool,
        /// A generated column always holds NULL, as in SQL Server.
        pub is_generated: bool,
        pub key_ordinal: Option<i32>,
    }
}

impl CapturedColumn {
    pub(crate) fn new(ordinal: usize, source: &SourceColumn) -> CapturedColumn {
        CapturedColumn {
            ordinal: ordinal as i32,
            name: source.name.clone(),
            source_name: Some(source.name.clone()),
            source_id: source.id,
            declared_type: source.declared_type.clone(),
            portable_type: source.portable_type.clone(),
            storage_type: source.storage_type.clone(),
            is_binary: source.is_binary,
            is_generated: source.is_generated,
            key_ordinal: None,
        }
    }

    pub fn kind(&self, engine: Engine) -> ColumnType {
        catalog::column_type(engine, &self.portable_type)
    }

    /// The source column whose values new changes carry here, if any.
    pub fn fed_by(&self) -> Option<&str> {
        self.source_name.as_deref().filter(|_| !self.is_generated)
    }
}

impl Instance {
    /// The key's columns in key order. A keyless instance has none.
    pub fn key(&self) -> Vec<&CapturedColumn> {
        let mut key: Vec<_> = self.columns.iter().filter(|column| column.key_ordinal.is_some()).collect();
        key.sort_by_key(|column| column.key_ordinal);
        key
    }

    pub fn supports_net_changes(&self) -> bool {
        self.wants_net_changes && !self.key().is_empty()
    }

    /// Whether cleanup has removed none of its changes.
    pub fn has_whole_history(&self) -> bool {
        self.start_lsn <= self.capture_from
    }

    /// The change table, as SQL.
    pub fn change_table(&self, engine: Engine) -> String {
        let name = format!("{}_CT", self.name);
        engine.own_object("cdc", &engine.pick(name.to_ascii_lowercase(), name))
    }

    /// Makes these source columns the key, if all are captured.
    pub(crate) fn set_key(&mut self, source_names: &[&str]) -> bool {
        let place =
            |column: &CapturedColumn| source_names.iter().position(|name| column.fed_by() == Some(name));
        let is_whole = self.columns.iter().filter_map(place).count() == source_names.len();
        for column in &mut self.columns {
            column.key_ordinal = place(column).filter(|_| is_whole).map(|place| place as i32 + 1);
        }
        is_whole
    }

    pub(crate) fn shape<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.shape)
            .map_err(|error| Error::failed(format!("the stored shape of {} is damaged: {error}", self.name)))
    }

    pub(crate) fn set_shape(&mut self, shape: &impl Serialize) {
        self.shape = serde_json::to_string(shape).expect("shapes are plain data");
    }

    /// Stores the instance. Once it exists, only cleanup moves its low-water mark.
    pub(crate) fn save(&self, db: &mut Connection) -> Result<()> {
        db.execute(
            "INSERT INTO rowtide.instances
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, NULL)
             ON CONFLICT (id) DO UPDATE SET source_schema = $3, source_table = $4, source_id = $5, is_attached = $6,
                 index_name = $9, key_is_deferrable = $10, shape = $19",
            params![
                self.id, &self.name, &self.source.schema, &self.source.table, self.source_id, self.is_attached,
                self.start_lsn, self.role.clone(), self.index.clone(), self.key_is_deferrable, self.wants_net_changes,
                self.tablespace.clone(), self.follows_columns, self.on_truncate.name(), self.created_at,
                &self.enabled_as.schema, &self.enabled_as.table, self.capture_from, &self.shape,
            ],
        )?;
        db.execute("DELETE FROM rowtide.instance_columns WHERE instance_id = $1", params![self.id])?;
        for column in self.columns.iter().cloned() {
            db.execute(
                "INSERT INTO rowtide.instance_columns VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
                params![
                    self.id,
                    column.ordinal,
                    column.name,
                    column.source_name,
                    column.source_id,
                    column.declared_type,
                    column.portable_type,
                    column.storage_type,
                    column.is_binary,
                    column.is_generated,
                    column.key_ordinal,
                ],
            )?;
        }
        Ok(())
    }

    pub(crate) fn delete(&self, db: &mut Connection) -> Result<()> {
        for statement in [
            "DELETE FROM rowtide.instance_columns WHERE instance_id = $1",
            "DELETE FROM rowtide.ddl WHERE instance_id = $1",
            "DELETE FROM rowtide.gaps WHERE instance_id = $1",
            "DELETE FROM rowtide.consumers WHERE source_id = $1 AND lsn IS NOT NULL",
            "DELETE FROM rowtide.instances WHERE id = $1",
        ] {
            db.execute(statement, params![self.id])?;
        }
        Ok(())
    }
}

record! {
    struct Stored {
        id: i32,
        name: String,
        source_schema: String,
        source_table: String,
        source_id: Option<u32>,
        is_attached: bool,
        start_lsn: Lsn,
        role: Option<String>,
        index: Option<String>,
        key_is_deferrable: bool,
        wants_net_changes: bool,
        tablespace: Option<String>,
        follows_columns: bool,
        on_truncate: String,
        created_at: Timestamp,
        enabled_schema: String,
        enabled_table: String,
        capture_from: Lsn,
        shape: String,
    }
}

/// The instances whose ids lie in a range, oldest first.
pub(crate) fn load(db: &mut Connection, first: i32, last: i32) -> Result<Vec<Instance>> {
    let (rows, column_rows): (Vec<Stored>, Vec<Vec<_>>) = db.snapshot(|db| {
        let ids = params![first, last];
        Ok((
            db.query("SELECT * FROM rowtide.instances WHERE id BETWEEN $1 AND $2 ORDER BY id", ids)?,
            db.query(
                "SELECT * FROM rowtide.instance_columns WHERE instance_id BETWEEN $1 AND $2 ORDER BY 1, 2",
                ids,
            )?,
        ))
    })?;
    let mut columns = HashMap::<i32, Vec<CapturedColumn>>::new();
    for mut row in column_rows {
        let id = rowtide_db::FromValue::from_value(row.remove(0))?;
        columns.entry(id).or_default().push(rowtide_db::FromRow::from_row(row)?);
    }
    let instance = |row: Stored| {
        Ok(Instance {
            id: row.id,
            name: row.name,
            source: TableName::new(row.source_schema, row.source_table),
            source_id: row.source_id,
            is_attached: row.is_attached,
            start_lsn: row.start_lsn,
            role: row.role,
            index: row.index,
            key_is_deferrable: row.key_is_deferrable,
            tablespace: row.tablespace,
            follows_columns: row.follows_columns,
            on_truncate: row.on_truncate.parse()?,
            created_at: row.created_at,
            columns: columns.remove(&row.id).unwrap_or_default(),
            wants_net_changes: row.wants_net_changes,
            enabled_as: TableName::new(row.enabled_schema, row.enabled_table),
            capture_from: row.capture_from,
            shape: row.shape,
        })
    };
    rows.into_iter().map(instance).collect()
}

/// Every capture instance, oldest first.
pub fn instances(db: &mut Connection) -> Result<Vec<Instance>> {
    if is_installed(db)? { load(db, 0, i32::MAX) } else { Ok(Vec::new()) }
}

/// The instance with this id as it is now, unless it has been disabled.
pub fn instance(db: &mut Connection, id: i32) -> Result<Option<Instance>> {
    Ok(load(db, id, id)?.pop())
}

/// The instance of this name, in any case of its ASCII letters.
pub fn instance_named(db: &mut Connection, name: &str) -> Result<Option<Instance>> {
    if !is_installed(db)? {
        return Ok(None);
    }
    let find = db.engine().pick(
        r#"SELECT id FROM rowtide.instances WHERE lower(name COLLATE "C") = $1"#,
        "SELECT id FROM rowtide.instances WHERE lower(name) = $1",
    );
    db.query_opt(find, params![name.to_ascii_lowercase()])?.map_or(Ok(None), |id| instance(db, id))
}

/// The instances that `text` names, oldest first: those of a table or of a pattern's tables, or else
/// the one of that name. Fails if there are none.
pub fn find_instances(db: &mut Connection, text: &str) -> Result<Vec<Instance>> {
    let all = instances(db)?;
    select_some(db, &all, text)
}

pub(crate) fn select_some(db: &mut Connection, all: &[Instance], text: &str) -> Result<Vec<Instance>> {
    let found = select(db, all, text)?;
    if !found.is_empty() {
        return Ok(found);
    }
    if !Pattern::parse(db, text)?.has_wildcards() {
        catalog::find(db, text)?;
    }
    let not_captured =
        Error::invalid(format!("{text} is not captured")).fix(format!("run `rowtide enable '{text}'`"));
    Err(if all.is_empty() { nothing_captured().context(not_captured.cause()) } else { not_captured })
}

pub(crate) fn select(db: &mut Connection, all: &[Instance], text: &str) -> Result<Vec<Instance>> {
    let pattern = Pattern::parse(db, text)?;
    let those = |test: &dyn Fn(&Instance) -> bool| {
        all.iter().filter(|instance| test(instance)).cloned().collect::<Vec<_>>()
    };
    if pattern.has_wildcards() {
        return Ok(those(&|instance| pattern.matches(&instance.source)));
    }
    let engine = db.engine();
    for name in pattern.exact_names() {
        // The table may have been renamed since capture last ran, or dropped.
        let table = catalog::describe(db, &name)?;
        let (id, exact) = (table.as_ref().map(|table| table.id), Pattern::exactly(engine, &name));
        let mut found =
            those(&|instance| id.is_some() && instance.source_id == id || exact.matches(&instance.source));
        if found.is_empty() {
            found = those(&|instance| exact.matches(&instance.enabled_as));
        }
        if !found.is_empty() || table.is_some() {
            return Ok(found);
        }
    }
    Ok(those(&|instance| instance.name.eq_ignore_ascii_case(text.trim())))
}
