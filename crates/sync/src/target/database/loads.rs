//! A load fills a table beside the real one. It becomes the real one if there is none; else only the
//! differences are written, so that readers, views, grants and foreign keys are not disturbed.

use std::sync::Arc;

use rowtide_db::{Connection, Engine, Result, params, quote};
use rowtide_model::TableName;

use super::merge::{self, Merge};
use super::table::{LOAD_PREFIX, Table};
use super::{history, ledger, list};
use crate::shape::{Form, meta};
use crate::target::{Place, Sweep};

/// To rename a table, SQLite parses its whole schema several times. So few rows are quicker to copy.
const FEW_ROWS: usize = 10_000;

pub(super) fn begin(db: &mut Connection, table: &Table) -> Result<()> {
    let schema = &table.name.schema;
    // IF NOT EXISTS would still need the right to create schemas.
    if table.engine == Engine::Postgres
        && db.execute("SELECT FROM pg_namespace WHERE nspname = $1", params![schema])? == 0
    {
        db.batch(&format!("CREATE SCHEMA {}", quote(schema)))?;
    }
    db.batch(&super::staging::recreate(table.sql(Place::Load), &definition(table)))
}

/// What follows a new table's name in `CREATE TABLE`.
fn definition(table: &Table) -> String {
    let (engine, form) = (table.engine, table.shape.form);
    let mut parts = table.definitions(&table.all_places());
    if form != Form::Events {
        table.shape.key.iter().for_each(|&place| parts[place].push_str(" NOT NULL"));
    }
    if form == Form::SoftDelete {
        parts.push(format!("{} {}", quote(meta::DELETED_AT), engine.pick("timestamptz", "TEXT")));
    }
    // SQLite cannot add a key later.
    if engine == Engine::Sqlite && form != Form::Events {
        parts.push(format!("PRIMARY KEY ({})", list("", table.key())));
    }
    format!("({})", parts.join(", "))
}

/// An index is quicker to build at the end than row by row.
pub(super) fn seal(db: &mut Connection, table: &Table) -> Result<()> {
    if table.engine == Engine::Sqlite || table.shape.form == Form::Events {
        return Ok(());
    }
    db.batch(&format!("ALTER TABLE {} ADD PRIMARY KEY ({})", table.sql(Place::Load), list("", table.key())))
}

/// Returns the merge that is still to run, if any. [`end`] follows.
pub(super) fn publish<'a>(
    db: &mut Connection,
    sync: &str,
    table: &Arc<Table>,
    sweep: Sweep,
) -> Result<Option<Merge<'a>>> {
    let load = table.sql(Place::Load);
    if table.shape.form == Form::Events {
        return history::publish(db, table).map(|()| None);
    }
    if !table.exists {
        return rename(db, table).map(|()| None);
    }
    let mut doomed = merge::is_missing_from(table, load);
    if table.shape.form == Form::SoftDelete {
        doomed += &format!(" AND t.{} IS NULL", quote(meta::DELETED_AT));
    }
    if sweep == Sweep::OwnRows {
        ledger::require_own(db, sync, table, &doomed)?;
    }
    if table.engine == Engine::Postgres {
        db.batch(&format!("ANALYZE {load} ({})", list("", table.key())))?;
    }
    Ok(Some(Merge::of_load(table, (sweep != Sweep::Nothing).then_some(doomed))))
}

pub(super) fn end(db: &mut Connection, sync: &str, table: &Table, sweep: Sweep) -> Result<()> {
    // With nothing swept, others' rows stay, and the count goes on as it was.
    if table.shape.form != Form::Events && (sweep != Sweep::Nothing || !table.exists) {
        ledger::own_all(db, sync, table)?;
    }
    db.batch(&format!("DROP TABLE IF EXISTS {}", table.sql(Place::Load)))
}

pub(super) fn rename(db: &mut Connection, table: &Table) -> Result<()> {
    let TableName { schema, table: name } = &table.name;
    let (load, real) = (table.sql(Place::Load), table.sql(Place::Table));
    let is_small = format!("SELECT NOT EXISTS (SELECT 1 FROM {load} LIMIT 1 OFFSET {FEW_ROWS})");
    if table.engine == Engine::Sqlite && db.query_one(&is_small, &[])? {
        let definition = definition(table);
        return db
            .batch(&format!("CREATE TABLE {real} {definition}; INSERT INTO {real} SELECT * FROM {load}"));
    }
    db.batch(&format!("ALTER TABLE {load} RENAME TO {}", quote(name)))?;
    if table.engine == Engine::Postgres && table.shape.form != Form::Events {
        let index = |name: String| table.engine.table(&TableName::new(schema, name));
        let (old, new) = (index(format!("{LOAD_PREFIX}{}_pkey", table.tag)), format!("{name}_pkey"));
        if db.query_one("SELECT to_regclass($1) IS NULL", params![index(new.clone())])? {
            db.batch(&format!("ALTER INDEX IF EXISTS {old} RENAME TO {}", quote(&new)))?;
        }
    }
    Ok(())
}

/// Drops the loads that syncs have left unfinished.
pub(crate) fn drop_loads(db: &mut Connection) -> Result<()> {
    let engine = db.engine();
    let loads: Vec<(String, String)> = db.query(
        engine.pick(
            "SELECT schemaname, tablename FROM pg_tables, rowtide.synced_tables WHERE tablename = $1 || name",
            "SELECT 'main', $1 || name FROM rowtide.synced_tables",
        ),
        params![LOAD_PREFIX],
    )?;
    loads.into_iter().try_for_each(|(schema, table)| {
        db.batch(&format!("DROP TABLE IF EXISTS {}", engine.table(&TableName::new(schema, table))))
    })
}
