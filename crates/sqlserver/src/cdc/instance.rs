//! Capture instances, with the columns that still feed them.

use std::collections::HashMap;

use rowtide_db::{Error, ErrorKind, Result, Value, quote};
use rowtide_model::{Lsn, TableName};

use crate::{Column, Server, catalog, sql};

const RIGHTS: &str = "GRANT SELECT ON SCHEMA::cdc and on the table, and add the login to any gating role";

#[derive(Clone, Debug)]
pub struct Instance {
    /// Its change table's, so an instance that is enabled anew has another.
    pub id: i32,
    pub name: String,
    pub table_id: i32,
    pub table: TableName,
    pub start: Start,
    pub supports_net_changes: bool,
    /// Without the computed and the dropped ones, which hold NULL whatever the row has.
    pub columns: Vec<Captured>,
    /// Places among the columns.
    pub key: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Captured {
    /// Its bit in an update mask.
    pub ordinal: i32,
    pub column: Column,
}

/// An instance's low end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The capture job has yet to come to it.
    Pending,
    /// The login may not read it.
    Denied,
    At {
        min: Lsn,
        /// The least checkpoint from which no change is missed.
        before: Lsn,
    },
}

impl Instance {
    pub fn change_table(&self) -> String {
        format!("cdc.{}", quote(&format!("{}_CT", self.name)))
    }

    /// Fails unless the changes from `from` on are all there now. Asked after a read, it vouches for that read.
    pub fn require_kept(&self, server: &mut Server, from: Lsn) -> Result<()> {
        let (table, name) = (&self.table, &self.name);
        match server.query_one(&format!("SELECT sys.fn_cdc_get_min_lsn({})", sql::text(name)))? {
            Some(Lsn::ZERO) => {
                let cause = format!("the instance {name} is gone, or the login may not read it");
                Err(Error::new(ErrorKind::Denied, cause).fix(RIGHTS))
            }
            Some(min) if min <= from => Ok(()),
            min => {
                let min = min.map_or("its first scan".into(), |min: Lsn| min.to_string());
                let cause = format!("the changes of {table} are kept from {min} on, and {from} is earlier");
                Err(Error::new(ErrorKind::OutOfRange, cause)
                    .fix("reload the table, and go on from the maximum LSN"))
            }
        }
    }

    /// Why the login gets nothing from it.
    pub fn denial(&self) -> String {
        format!("the login may not read the instance {}; fix: {RIGHTS}", self.name)
    }
}

/// Differs whenever [`instances`] may.
pub fn stamp(server: &mut Server) -> Result<Vec<Vec<Value>>> {
    server.query(
        "IF EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 1)
             EXEC (N'SELECT i.object_id, i.start_lsn, t.schema_id, t.name, t.modify_date,
                            (SELECT COUNT(*) FROM cdc.ddl_history)
                     FROM cdc.change_tables i JOIN sys.tables t ON t.object_id = i.source_object_id
                     ORDER BY i.object_id')",
    )
}

/// The instances of the wanted tables: by table, and oldest first.
pub fn instances(server: &mut Server, wanted: &dyn Fn(&TableName) -> bool) -> Result<Vec<Instance>> {
    if !super::is_enabled(server)? {
        return Ok(Vec::new());
    }
    let mut listed = catalog::list(server)?;
    let rows: Vec<(i32, String, i32, Option<Lsn>, Option<Lsn>, bool)> = server
        .query(
            "SELECT object_id, capture_instance, source_object_id, sys.fn_cdc_get_min_lsn(capture_instance),
                    sys.fn_cdc_decrement_lsn(sys.fn_cdc_get_min_lsn(capture_instance)), supports_net_changes
             FROM cdc.change_tables WHERE source_object_id IS NOT NULL ORDER BY create_date, object_id",
        )
        .map_err(|error| if error.kind() == ErrorKind::Denied { error.fix(RIGHTS) } else { error })?;
    listed.retain(|(name, id)| wanted(name) && rows.iter().any(|row| row.2 == *id));
    let captured = parts(server, "column_ordinal", "captured_columns")?;
    let keys = parts(server, "index_ordinal", "index_columns")?;
    let mut instances = Vec::new();
    for table in catalog::describe_all(server, &listed)? {
        for (id, name, _, min, before, supports_net_changes) in rows.iter().filter(|row| row.2 == table.id) {
            let columns = fed_columns(&table, captured.get(id).map_or(&[], Vec::as_slice));
            let key: Vec<_> = match keys.get(id) {
                Some(parts) => parts.iter().map(|(_, _, name)| name).collect(),
                None => table.primary_key().iter().collect(),
            };
            let place = |name: &&String| columns.iter().position(|it| it.column.name == **name);
            instances.push(Instance {
                id: *id,
                name: name.clone(),
                table_id: table.id,
                table: table.name.clone(),
                start: match (*min, *before) {
                    (Some(Lsn::ZERO), _) => Start::Denied,
                    (Some(min), Some(before)) => Start::At { min, before },
                    _ => Start::Pending,
                },
                supports_net_changes: *supports_net_changes,
                key: key.iter().map(place).collect::<Option<_>>().unwrap_or_default(),
                columns,
            });
        }
    }
    Ok(instances)
}

/// A column's place in an instance, and its id and name in the table.
type Part = (i32, i32, String);

/// The rows of one of the `cdc` tables of columns, by instance.
fn parts(server: &mut Server, ordinal: &str, view: &str) -> Result<HashMap<i32, Vec<Part>>> {
    let query = format!("SELECT object_id, {ordinal}, column_id, column_name FROM cdc.{view} ORDER BY 1, 2");
    let mut parts = HashMap::<_, Vec<_>>::new();
    for (instance, ordinal, id, name) in server.query::<(i32, i32, Option<i32>, String)>(&query)? {
        parts.entry(instance).or_default().push((ordinal, id.unwrap_or(0), name));
    }
    Ok(parts)
}

/// A column that was dropped and added again has its old name, but a new id, and is not captured.
fn fed_columns(table: &catalog::Table, captured: &[Part]) -> Vec<Captured> {
    let fed = |(ordinal, id, name): &Part| {
        let column = table.columns.iter().find(|column| column.id == *id && column.name == *name)?;
        (!column.is_computed).then(|| Captured { ordinal: *ordinal, column: column.clone() })
    };
    captured.iter().filter_map(fed).collect()
}

/// The instances that these tables, patterns or instance names mean, or else all.
pub fn select(server: &mut Server, texts: &[String]) -> Result<Vec<Instance>> {
    let mut all = instances(server, &|_| true)?;
    let mut chosen = Vec::new();
    for text in texts {
        let pattern = catalog::pattern(text)?;
        let by_table = all.iter().filter(|instance| pattern.matches(&instance.table));
        let mut found: Vec<_> = by_table.map(|instance| instance.id).collect();
        if found.is_empty() {
            let by_name = all.iter().filter(|instance| instance.name.eq_ignore_ascii_case(text.trim()));
            found.extend(by_name.map(|instance| instance.id));
        }
        if found.is_empty() && !pattern.has_wildcards() {
            return Err(Error::invalid(format!("{text} is not captured")).fix("see `rowtide status`"));
        }
        chosen.extend(found);
    }
    all.retain(|instance| texts.is_empty() || chosen.contains(&instance.id));
    Ok(all)
}
