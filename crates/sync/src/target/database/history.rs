//! History tables, and the view of each row's versions.
//!
//! A history starts with the table as it was at one LSN. Chunks are copied later than that, so a
//! row that has changed since is replaced by the old image of its first change, or left out if that
//! change inserted it.

use rowtide_db::catalog;
use rowtide_db::{Connection, Engine, Result, quote};
use rowtide_model::TableName;

use super::table::Table;
use super::{ledger, list, loads};
use crate::shape::Shape;
use crate::shape::meta::{self, BREAK, COMMIT_TIME, LSN, MASK, OPERATION, SEQVAL, VALID_FROM, VALID_TO};
use crate::target::Place;

pub(super) fn view_name(table: &TableName) -> TableName {
    TableName::new(&table.schema, format!("{}_versions", table.table))
}

/// What tells rows apart. Under a deferrable key, that takes all their values.
fn identity(shape: &Shape) -> String {
    match shape.key_is_deferrable {
        true => format!("ROW({})::text", list("", shape.data().map(|field| field.name.as_str()))),
        false => list("", shape.key_fields().map(|field| field.name.as_str())),
    }
}

fn window(shape: &Shape) -> String {
    format!("PARTITION BY {} ORDER BY {}", identity(shape), list("", [LSN, SEQVAL, OPERATION]))
}

pub(super) fn publish(db: &mut Connection, table: &Table) -> Result<()> {
    let (load, history) = (table.sql(Place::Load), table.sql(Place::Table));
    let [lsn, operation, mask] = [LSN, OPERATION, MASK].map(quote);
    rewind_copy(db, table)?;
    if !table.exists || !ledger::has_rows(db, history, "true")? {
        db.batch(&format!("DELETE FROM {load} WHERE {operation} = {BREAK}"))?;
    }
    if table.exists {
        // The history may have gone on while the load was made.
        let columns = list("", table.names());
        let last = format!("(SELECT {lsn} FROM {history} ORDER BY 1 DESC LIMIT 1)");
        db.batch(&format!(
            "INSERT INTO {history} ({columns}) SELECT {columns} FROM {load}
             WHERE {mask} IS NULL OR coalesce({lsn} > {last}, true)"
        ))?;
    } else {
        loads::rename(db, table)?;
        let name = |purpose| table.engine.pick(String::new(), format!("rowtide_{purpose}_{}", table.tag));
        db.batch(&format!(
            "CREATE INDEX {} ON {history} ({}, {lsn});
             CREATE INDEX {} ON {history} ({lsn}) WHERE {operation} = {BREAK}",
            name("keys"),
            list("", table.key()),
            name("breaks"),
        ))?;
    }
    create_view(db, &table.name, &table.shape)
}

fn rewind_copy(db: &mut Connection, table: &Table) -> Result<()> {
    let (load, shape) = (table.sql(Place::Load), &table.shape);
    let [operation, mask] = [OPERATION, MASK].map(quote);
    let (identity, window) = (identity(shape), window(shape));
    let (data, stamp) = (|| shape.data().map(|field| field.name.as_str()), [LSN, SEQVAL, COMMIT_TIME]);
    db.batch(&format!(
        r#"DELETE FROM {load} WHERE {mask} IS NULL AND {operation} <> {BREAK}
               AND ({identity}) IN (SELECT {identity} FROM {load} WHERE {mask} IS NOT NULL);
           INSERT INTO {load} ({}, {operation}, {}) SELECT {}, 2, {}
           FROM (SELECT *, row_number() OVER ({window}) AS "__$place" FROM {load} WHERE {mask} IS NOT NULL) c,
                (SELECT * FROM {load} WHERE {operation} = {BREAK}) b
           WHERE c."__$place" = 1 AND c.{operation} IN (1, 3)"#,
        list("", stamp),
        list("", data()),
        list("b.", stamp),
        list("c.", data()),
    ))
}

pub(super) fn drop_view(db: &mut Connection, table: &TableName) -> Result<()> {
    db.batch(&format!("DROP VIEW IF EXISTS {}", db.engine().table(&view_name(table))))
}

/// A version ends with the next change of its row, or with a break that comes first.
pub(super) fn create_view(db: &mut Connection, name: &TableName, shape: &Shape) -> Result<()> {
    let engine = db.engine();
    let columns = catalog::describe(db, name)?.map(|table| table.columns).unwrap_or_default();
    let data =
        columns.iter().map(|column| column.name.as_str()).filter(|name| !name.starts_with(meta::PREFIX));
    let [lsn, seqval, operation, time, from, to] =
        [LSN, SEQVAL, OPERATION, COMMIT_TIME, VALID_FROM, VALID_TO].map(quote);
    let (history, view, window) = (engine.table(name), engine.table(&view_name(name)), window(shape));
    if engine == Engine::Sqlite {
        drop_view(db, name)?;
    }
    db.batch(&format!(
        r#"{} {view} AS
           SELECT v.{time} AS {from},
                  coalesce((SELECT b.{time} FROM {history} b
                            WHERE b.{operation} = {BREAK} AND (b.{lsn}, b.{seqval}) > (v.{lsn}, v.{seqval})
                              AND b.{lsn} <= coalesce(v."__$next_lsn", b.{lsn})
                            ORDER BY b.{lsn} LIMIT 1), v."__$next_time") AS {to},
                  v.{lsn}, v.{seqval}, {}
           FROM (SELECT *, lead({lsn}) OVER w AS "__$next_lsn", lead({time}) OVER w AS "__$next_time"
                 FROM {history} WINDOW w AS ({window})) v
           WHERE v.{operation} IN (2, 4)"#,
        engine.pick("CREATE OR REPLACE VIEW", "CREATE VIEW"),
        list("v.", data),
    ))
}
