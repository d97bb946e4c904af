//! Pieces of plain-SQL triggers that see every change of a table, in any program's connection.
//!
//! Two things make that hard:
//! - A REPLACE deletes the rows in its way without firing a trigger. So BEFORE triggers note the
//!   *candidates*: the rows that the new one collides with. A reader later finds out which were deleted.
//! - SQLite refuses to drop a column that a trigger names. So every column is read where an outer
//!   scope offers a NULL of the same name, to which the name falls once the column is gone.

use super::definitions::{leaves, unquote};
use super::new_row::NewRow;
use crate::catalog::{Table, TableKind};
use crate::{Connection, Error, Result, params, quote};

/// Each column is a term of one join condition, and SQLite nests an expression at most 1,000 deep.
const MOST_COLUMNS: usize = 900;

pub(super) const ROWID_NAMES: [&str; 3] = ["_rowid_", "rowid", "oid"];

/// How to watch one table, as it is defined now.
pub struct TriggerPlan {
    table: String,
    /// The columns that tell rows apart: the rowid under some name, or the key of a `WITHOUT ROWID` table.
    pub identity: Vec<String>,
    /// For each way to collide, the condition that finds the row in the way.
    collisions: Vec<String>,
    /// The columns whose update can make a row collide.
    inputs: Vec<String>,
    stored_rows: String,
}

impl TriggerPlan {
    /// Fails for a table in which triggers would miss changes.
    pub fn new(db: &mut Connection, table: &Table) -> Result<TriggerPlan> {
        let name = &table.name.table;
        if table.kind != TableKind::Ordinary {
            return Err(Error::invalid(format!(
                "{name} is a view or a virtual table, whose changes no trigger sees"
            ))
            .fix("name the table that holds its content"));
        }
        if table.columns.len() > MOST_COLUMNS {
            return Err(
                Error::invalid(format!("{name} has more than {MOST_COLUMNS} columns")).fix("split the table")
            );
        }
        db.batch(&format!("SELECT 1 FROM {} LIMIT 0", quote(name))).map_err(|error| {
            error
                .context(format!("cannot read {name} without the application's own collations"))
                .fix("give it a rowid, or a key with a built-in collation")
        })?;
        let sql: String =
            db.query_one("SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = $1", params![name])?;
        let (identity, has_rowid) = identity(db, table)?;
        let mut new_row =
            NewRow { table, sql: &sql, rowid: has_rowid.then(|| identity[0].clone()), inputs: Vec::new() };
        let mut collisions = Vec::new();
        if let Some(rowid) = new_row.rowid.clone() {
            collisions.push(format!("{0} = NEW.{0}", quote(&rowid)));
            new_row.inputs.extend(ROWID_NAMES.map(String::from).into_iter().chain([rowid]));
        }
        let indexes: Vec<(String, Option<String>)> = db.query(
            r#"SELECT i.name, s.sql FROM pragma_index_list($1) i
               LEFT JOIN sqlite_schema s ON s.type = 'index' AND s.name = i.name WHERE "unique""#,
            params![name],
        )?;
        for (index, sql) in indexes {
            let terms = db.query(
                "SELECT name, coll FROM pragma_index_xinfo($1) WHERE key ORDER BY seqno",
                params![&index],
            )?;
            let collision = new_row.collision(terms, sql.as_deref().unwrap_or(""));
            collisions.push(
                collision.map_err(|error| error.context(format!("the unique index {index} of {name}")))?,
            );
        }
        new_row.inputs.sort();
        new_row.inputs.dedup();
        let stored_rows = stored_rows(table, has_rowid);
        if collisions.iter().chain([&stored_rows]).any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(Error::invalid(format!("a column name or a unique index of {name} is not in UTF-8"))
                .fix("define the table again in UTF-8"));
        }
        Ok(TriggerPlan { table: quote(name), identity, collisions, inputs: new_row.inputs, stored_rows })
    }

    /// `SELECT leading, columns…` of a trigger's `NEW` or `OLD` row. `None` selects NULL.
    pub fn select_row(&self, row: &str, leading: &str, columns: &[Option<&str>]) -> String {
        let list = select_list(columns, |column| format!("(SELECT {row}.{})", quote(column)));
        format!("SELECT {leading}, {list} FROM (SELECT {}) AS {row}", nulls(columns.iter().flatten()))
    }

    /// The same of the table's rows that a BEFORE trigger's `NEW` row collides with, one query for
    /// each way to collide. A row may come up in several.
    pub fn select_candidates(&self, in_update: bool, leading: &str, columns: &[Option<&str>]) -> Vec<String> {
        let (list, from) = (select_list(columns, quote), &self.stored_rows);
        let own_row = self.identity.iter().map(|part| format!("{0} = OLD.{0} COLLATE BINARY", quote(part)));
        let others = if in_update {
            format!(" AND NOT ({})", own_row.collect::<Vec<_>>().join(" AND "))
        } else {
            String::new()
        };
        self.collisions
            .iter()
            .map(|found| format!("SELECT {leading}, {list} FROM {from} WHERE {found}{others}"))
            .collect()
    }

    /// `UPDATE OF …`, for the BEFORE trigger that looks for an update's candidates.
    pub fn colliding_update(&self) -> String {
        format!("UPDATE OF {}", self.inputs.iter().map(|input| quote(input)).collect::<Vec<_>>().join(", "))
    }

    /// An empty index that makes SQLite refuse incremental blob writes, which fire no trigger, and
    /// keeps VACUUM from renumbering rows.
    pub fn create_guard_index(&self, name: &str) -> String {
        format!("CREATE INDEX {} ON {} ((0)) WHERE 0", quote(name), self.table)
    }
}

/// One column of a trigger's `NEW` or `OLD` row, anywhere in the trigger.
pub fn read_late(row: &str, column: &str) -> String {
    format!("(SELECT (SELECT {row}.{0}) FROM (SELECT NULL AS {0}) AS {row})", quote(column))
}

/// The columns that a stored trigger reads from `NEW`, in order. SQLite keeps their names current
/// through `RENAME COLUMN`, so this is where a rename can be told from a drop and an add.
pub fn new_columns_read(trigger_sql: &str) -> Vec<String> {
    leaves(trigger_sql)
        .windows(3)
        .filter(|words| words[..2] == ["NEW", "."])
        .map(|words| unquote(words[2]))
        .collect()
}

/// The names after a trigger's `UPDATE OF`. SQLite renames them with their columns, and leaves those
/// of dropped columns standing.
pub fn updated_columns(trigger_sql: &str) -> Vec<String> {
    let words = leaves(trigger_sql).into_iter().skip_while(|word| *word != "OF").skip(1);
    words.take_while(|word| *word != "ON").filter(|word| *word != ",").map(unquote).collect()
}

fn select_list(columns: &[Option<&str>], read: impl Fn(&str) -> String) -> String {
    columns.iter().map(|column| column.map_or_else(|| "NULL".into(), &read)).collect::<Vec<_>>().join(", ")
}

fn nulls(columns: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    columns
        .into_iter()
        .map(|column| format!("NULL AS {}", quote(column.as_ref())))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The table's rows, in which a column that has been dropped or renamed is NULL. Recent versions of
/// SQLite would refuse to rename a column of a table that is itself in a natural join.
fn stored_rows(table: &Table, has_rowid: bool) -> String {
    let rowids: String =
        rowid_names(table).filter(|_| has_rowid).map(|name| format!(", {name} AS {name}")).collect();
    let nulls = nulls(table.columns.iter().map(|column| &column.name));
    format!("(SELECT *{rowids} FROM {}) NATURAL LEFT JOIN (SELECT {nulls} WHERE 0)", quote(&table.name.table))
}

/// The names of the rowid that no column hides.
fn rowid_names(table: &Table) -> impl Iterator<Item = &'static str> {
    ROWID_NAMES
        .into_iter()
        .filter(|name| !table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)))
}

/// Whether the table has a rowid, and whether its primary key has an index. One that has none is the rowid.
pub fn rowid_and_key_index(db: &mut Connection, table: &str) -> Result<(bool, bool)> {
    // Only a table with no rowid is an index too.
    db.query_one(
        "SELECT NOT EXISTS (SELECT 1 FROM pragma_index_info($1)),
                EXISTS (SELECT 1 FROM pragma_index_list($1) WHERE origin = 'pk')",
        params![table],
    )
}

/// The identifying columns, and whether that is the rowid.
fn identity(db: &mut Connection, table: &Table) -> Result<(Vec<String>, bool)> {
    let (has_rowid, key_has_index) = rowid_and_key_index(db, &table.name.table)?;
    if let Some(key) = table.primary_key().filter(|_| !has_rowid || !key_has_index) {
        return Ok((key.columns.iter().flatten().cloned().collect(), has_rowid));
    }
    let alias = rowid_names(table).next().ok_or_else(|| {
        Error::invalid(format!("columns of {} hide every name of its rowid", table.name.table))
            .fix("rename one")
    })?;
    Ok((vec![alias.into()], true))
}
