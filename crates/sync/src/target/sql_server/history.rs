//! History tables and their views of versions, as a [database](crate::target::database) has them.

use rowtide_db::{Error, Result, quote};
use rowtide_model::TableName;
use rowtide_sqlserver::{Column, Server, catalog, sql};

use super::table::{Table, list};
use super::types::EXACT;
use crate::shape::Shape;
use crate::shape::meta::{BREAK, PREFIX};
use crate::target::Place;

pub(super) fn view_name(table: &TableName) -> TableName {
    TableName::new(&table.schema, format!("{}_versions", table.table))
}

pub(super) fn admit(shape: &Shape) -> Result<()> {
    if !shape.key_is_deferrable {
        return Ok(());
    }
    Err(Error::invalid(format!("the key of {} is deferrable, so it does not tell a row's versions", shape.source))
        .fix("make it NOT DEFERRABLE, capture the table with `rowtide enable --index`, or keep the history in PostgreSQL"))
}

/// The statements that index a new load, which may become the history.
pub(super) fn indexes(table: &Table) -> String {
    let (load, key) = (table.sql(Place::Load), list("", table.key()));
    format!(
        "CREATE CLUSTERED INDEX changes ON {load} (__$start_lsn, __$seqval);
         CREATE INDEX keys ON {load} ({key});
         CREATE INDEX breaks ON {load} (__$start_lsn) WHERE __$operation = {BREAK}"
    )
}

/// The changes of each row in order. Keys that the server takes for equal may still be two rows.
fn window(table: &Table) -> String {
    let spelling = |column: &Column| match quote(&column.name) {
        name if column.has_offset() => format!("{name}, DATEPART(TZOFFSET, {name})"),
        name if column.is_text() => format!("{} COLLATE {EXACT}, DATALENGTH({name})", column.select(&name)),
        name if column.has_spellings() => format!("{name}, DATALENGTH({name})"),
        name => name,
    };
    let key: Vec<_> = table.key().map(spelling).collect();
    format!("OVER (PARTITION BY {} ORDER BY __$start_lsn, __$seqval, __$operation)", key.join(", "))
}

/// Leaves in a load just what is to follow the history's last row, and adds that if there is a history.
pub(super) fn publish(server: &mut Server, table: &Table) -> Result<()> {
    let (load, history) = (table.sql(Place::Load), table.sql(Place::Table));
    rewind_copy(server, table)?;
    let drop_break = format!("DELETE FROM {load} WHERE __$operation = {BREAK}");
    if !table.exists {
        return server.batch(&drop_break);
    }
    server.batch(&format!("IF NOT EXISTS (SELECT 1 FROM {history}) {drop_break}"))?;
    // The history may have gone on while the load was made.
    let is_new = format!(
        "s.__$update_mask IS NULL OR NOT EXISTS (SELECT 1 FROM {history} t WHERE t.__$start_lsn >= s.__$start_lsn)"
    );
    server.batch(&table.insert(Place::Table, &load, &is_new))
}

/// Chunks are copied after the load's start. So a row that has changed since gives way to the old image
/// of its first change, if that was no insert.
fn rewind_copy(server: &mut Server, table: &Table) -> Result<()> {
    let load = table.sql(Place::Load);
    let changes = format!("(SELECT * FROM {load} WHERE __$update_mask IS NOT NULL)");
    server.batch(&format!(
        "DELETE t FROM {load} t WHERE t.__$update_mask IS NULL AND t.__$operation <> {BREAK} AND NOT {};
         INSERT INTO {load} (__$start_lsn, __$seqval, __$commit_time, __$operation, {})
         SELECT b.__$start_lsn, b.__$seqval, b.__$commit_time, 2, {}
         FROM (SELECT *, ROW_NUMBER() {} AS __$place FROM {changes} a) c JOIN {load} b ON b.__$operation = {BREAK}
         WHERE c.__$place = 1 AND c.__$operation IN (1, 3)",
        table.is_missing_from(&changes),
        list("", table.data()),
        list("c.", table.data()),
        window(table),
    ))
}

/// A version ends with the next change of its row, or with a break that comes first.
pub(super) fn create_view(server: &mut Server, table: &Table) -> Result<()> {
    let Some(found) = catalog::describe(server, &table.name)? else { return Ok(()) };
    let data = || found.columns.iter().filter(|column| !column.name.starts_with(PREFIX));
    let (history, window) = (table.sql(Place::Table), window(table));
    server.batch(&format!(
        "CREATE OR ALTER VIEW {} AS
         SELECT v.__$commit_time AS __$valid_from,
                COALESCE((SELECT TOP (1) b.__$commit_time FROM {history} b
                          WHERE b.__$operation = {BREAK} AND b.__$start_lsn >= v.__$start_lsn
                            AND (b.__$start_lsn > v.__$start_lsn OR b.__$seqval > v.__$seqval)
                            AND b.__$start_lsn <= ISNULL(v.__$next_lsn, b.__$start_lsn)
                          ORDER BY b.__$start_lsn), v.__$next_time) AS __$valid_to,
                v.__$start_lsn, v.__$seqval, {}
         FROM (SELECT __$start_lsn, __$seqval, __$operation, __$commit_time, {},
                      LEAD(__$start_lsn) {window} AS __$next_lsn, LEAD(__$commit_time) {window} AS __$next_time
               FROM {history}) v
         WHERE v.__$operation IN (2, 4)",
        sql::table(&view_name(&table.name)),
        list("v.", data()),
        list("", data()),
    ))
}
