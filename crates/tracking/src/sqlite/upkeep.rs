//! Putting a table's triggers in place, and noticing what other programs' DDL has done to them.

use rowtide_db::sqlite::Schema;
use rowtide_db::{Connection, Error, Result, params, quote};
use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use super::serials::Serials;
use super::{counter, log_name, triggers};
use crate::TrackedTable;
use crate::table::Condition;

/// What the triggers were written for.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Shape {
    own_objects: Vec<String>,
    /// Each unique index by its statement, which outlasts DROP COLUMN, and by the numbers of its
    /// columns, which outlast renames.
    unique_indexes: Vec<(String, Option<String>)>,
    serials: Serials,
}

/// What the triggers are on now, if they are still there.
pub(crate) fn locate(db: &mut Connection, id: i32) -> Result<Option<TableName>> {
    let trigger = format!("{}insert", triggers::prefix(id));
    let table: Option<String> =
        db.query_opt("SELECT tbl_name FROM sqlite_schema WHERE name = $1", params![trigger])?;
    Ok(table.map(|table| TableName::new("main", table)))
}

/// The id of the tracked table whose triggers this one has.
pub(crate) fn id_on(db: &mut Connection, name: &TableName) -> Result<Option<i32>> {
    let schema = Schema::of_table(db, &name.table)?;
    Ok(schema
        .names(&name.table)
        .find_map(triggers::id_in)
        .filter(|_| name.schema.eq_ignore_ascii_case("main")))
}

/// On SQLite, a number for each of a table's columns that outlasts renames and is never given to
/// another. A column has none if it is new since the last [`crate::refresh`], or may be.
pub fn column_serials(db: &mut Connection, table: &TrackedTable) -> Result<Vec<Option<u32>>> {
    stored_shape(db, table)?.serials.find(db, table)
}

/// It is empty until the table's first triggers are made.
fn stored_shape(db: &mut Connection, table: &TrackedTable) -> Result<Shape> {
    let stored: Option<String> =
        db.query_one("SELECT shape FROM rowtide.tracked_tables WHERE id = $1", params![table.id])?;
    stored
        .map_or_else(|| Ok(Shape::default()), |stored| serde_json::from_str(&stored))
        .map_err(|error| Error::failed(format!("what is stored about {} is damaged: {error}", table.name)))
}

pub(crate) fn inspect(db: &mut Connection, table: &TrackedTable) -> Result<Condition> {
    let stored = stored_shape(db, table)?;
    let serials = stored.serials.renewed(db, table)?;
    let now = shape(db, table, serials)?;
    let is_known = |(statement, columns): &(String, Option<String>)| {
        stored
            .unique_indexes
            .iter()
            .any(|known| known.0 == *statement || columns.is_some() && known.1 == *columns)
    };
    Ok(if now.own_objects != stored.own_objects {
        Condition::Broken("the table was rebuilt, or rowtide's triggers were dropped".into())
    } else if !now.unique_indexes.iter().all(is_known) {
        Condition::Broken("it has a new unique index, by which a REPLACE deletes rows unseen".into())
    } else if let Some(trigger) = interrupting_trigger(db, table)? {
        Condition::Broken(format!("the new trigger {trigger} can end a write before rowtide's has seen it"))
    } else if now != stored || !table.is_current() {
        Condition::Outdated
    } else {
        Condition::Sound
    })
}

/// Creates the logs and the triggers, and returns the version from which they see everything.
pub(crate) fn attach(db: &mut Connection, tables: &[TrackedTable]) -> Result<i64> {
    for table in tables {
        db.batch(&format!("DROP TABLE IF EXISTS {}; {}", log_name(table.id), triggers::create_log(table)))?;
        replace_triggers(db, table)?;
    }
    counter(db)
}

pub(crate) fn update(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    if !table.is_current() {
        // Column ids may have shifted, and a new column's updates were not noted.
        db.batch(&format!("UPDATE {} SET columns = NULL WHERE columns IS NOT NULL", log_name(table.id)))?;
    }
    replace_triggers(db, table)
}

pub(crate) fn detach(db: &mut Connection, id: i32) -> Result<()> {
    drop_triggers(db, id)?;
    db.batch(&format!("DROP TABLE IF EXISTS {}", log_name(id)))
}

fn replace_triggers(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    let serials = stored_shape(db, table)?.serials.renewed(db, table)?;
    drop_triggers(db, table.id)?;
    let statements = triggers::create(db, table)?;
    db.batch(&statements)?;
    let shape = serde_json::json!(shape(db, table, serials)?).to_string();
    db.execute("UPDATE rowtide.tracked_tables SET shape = $2 WHERE id = $1", params![table.id, shape])
        .map(drop)
}

fn drop_triggers(db: &mut Connection, id: i32) -> Result<()> {
    let own: Vec<(String, String)> = db.query(
        "SELECT type, name FROM sqlite_schema WHERE instr(name, $1) = 1",
        params![triggers::prefix(id)],
    )?;
    own.iter().try_for_each(|(kind, name)| db.batch(&format!("DROP {kind} {}", quote(name))))
}

fn shape(db: &mut Connection, table: &TrackedTable, serials: Serials) -> Result<Shape> {
    let (name, prefix) = (&table.name.table, triggers::prefix(table.id));
    let schema = Schema::of_table(db, name)?;
    let mut own_objects: Vec<_> =
        schema.names(name).filter(|own| own.starts_with(&prefix)).map(String::from).collect();
    own_objects.sort();
    let mut unique_indexes: Vec<(String, _)> = db.query(
        r#"SELECT name, (SELECT CASE WHEN min(cid) >= 0 AND NOT partial THEN group_concat(cid || ' ' || coll) END
                         FROM pragma_index_xinfo(list.name) WHERE key)
           FROM pragma_index_list($1) AS list WHERE "unique" AND origin = 'c' ORDER BY name"#,
        params![name],
    )?;
    for (index, _) in &mut unique_indexes {
        *index = schema.statement(name, index).unwrap_or_default().into();
    }
    Ok(Shape { own_objects, unique_indexes, serials })
}

/// An AFTER trigger that is newer than ours fires first. `RAISE(IGNORE)` and `RAISE(FAIL)` then keep the
/// row's change, and skip ours.
fn interrupting_trigger(db: &mut Connection, table: &TrackedTable) -> Result<Option<String>> {
    let name = &table.name.table;
    let schema = Schema::of_table(db, name)?;
    let raises = "SELECT $1 LIKE '%raise%(%ignore%' OR $1 LIKE '%raise%(%fail%'";
    for trigger in schema.definition(name, &triggers::prefix(table.id)).unwrap_or_default().newer_triggers {
        if db.query_one(raises, params![schema.statement(name, &trigger)])? {
            return Ok(Some(trigger));
        }
    }
    Ok(None)
}
