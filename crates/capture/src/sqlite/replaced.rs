//! Finding the rows that a REPLACE deleted without a trigger.
//!
//! Each such row was logged as a candidate first. Along one row's entries, ending at the table itself,
//! a row that is there and then is not was deleted just after the last entry that showed it.

use std::ops::ControlFlow;

use rowtide_db::{Connection, Engine, FromRow, Result, params, quote};

use super::log::{self, CANDIDATE, DEFINITION, Span, THEN_REPLACED};
use super::triggers::Shape;
use crate::Instance;

/// Log entries, as one bit each.
#[derive(Default)]
pub(super) struct EntrySet {
    first: i64,
    bits: Vec<u64>,
}

impl EntrySet {
    fn insert(&mut self, seq: i64) {
        let place = (seq - self.first) as usize;
        self.bits.resize(self.bits.len().max(place / 64 + 1), 0);
        self.bits[place / 64] |= 1 << (place % 64);
    }

    #[inline]
    pub fn contains(&self, seq: i64) -> bool {
        let place = (seq - self.first) as usize;
        self.bits.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 == 1)
    }
}

/// The entries after which a row was deleted. Call it in the snapshot in which the log ends with `span`.
pub(super) fn find<'a>(
    db: &mut Connection,
    span: Span,
    instance: impl Fn(i32) -> Option<&'a Instance>,
) -> Result<EntrySet> {
    let mut replaced = EntrySet { first: span.read, bits: Vec::new() };
    let with_candidates: Vec<i32> = db.query(
        "SELECT DISTINCT instance FROM rowtide.log WHERE kind > 4 AND kind = $1 AND seq > $2",
        params![CANDIDATE, span.read],
    )?;
    for instance in with_candidates.into_iter().filter_map(instance).filter(|instance| instance.is_attached) {
        let query = query(db, instance, span.read)?;
        db.stream(&query, |row| {
            replaced.insert(i64::from_row(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
    }
    Ok(replaced)
}

/// Writes the answer into the log, before DDL makes the table useless for finding it.
pub(super) fn settle_in_place(db: &mut Connection, instance: &Instance) -> Result<()> {
    let read = Span::load(db)?.read;
    let query = query(db, instance, read)?;
    db.batch(&format!("UPDATE rowtide_log SET kind = kind + {THEN_REPLACED} WHERE seq IN ({query})"))
}

fn query(db: &mut Connection, instance: &Instance, read: i64) -> Result<String> {
    // Under earlier triggers a row may have had another identity.
    let redefined: Option<i64> = db.query_one(
        "SELECT max(seq) FROM rowtide.log WHERE kind > 4 AND kind = $1 AND instance = $2",
        params![DEFINITION, instance.id],
    )?;
    let own = format!("seq > {} AND instance = {}", read.max(redefined.unwrap_or(0)), instance.id);
    let identity = instance.shape::<Shape>()?.identity;
    let slots = log::slots('k', identity.len());
    // The column's own collation finds the row by its index, and the binary one makes sure of it.
    let same = |(column, slot): (&String, &String)| {
        format!("t.{0} = entry.{slot} AND t.{0} = entry.{slot} COLLATE BINARY", quote(column))
    };
    let (same, key) =
        (identity.iter().zip(&slots).map(same).collect::<Vec<_>>().join(" AND "), slots.join(", "));
    Ok(format!(
        "SELECT seq FROM (
             SELECT seq, kind, {key}, lead(kind) OVER (PARTITION BY {key} ORDER BY seq) AS next FROM rowtide_log
             WHERE {own} AND ({key}) IN (SELECT {key} FROM rowtide_log WHERE kind > 4 AND kind = {CANDIDATE} AND {own})) AS entry
         WHERE kind IN (2, 4, {CANDIDATE}) AND (next IN (2, 4) OR next IS NULL AND NOT EXISTS (SELECT 1 FROM {} AS t WHERE {same}))",
        Engine::Sqlite.table(&instance.source)
    ))
}
