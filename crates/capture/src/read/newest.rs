//! Browsing changes from the newest back, a page at a time. No page costs more in a larger table.

use std::ops::ControlFlow;

use rowtide_db::{Connection, Engine, FromRow, Result};
use rowtide_model::{Change, Lsn};

use super::pages::stream_by_index;
use super::{Selection, change, check_range, sql};
use crate::storage::change_table::KEY;

/// No index finds a key's changes, so one page looks through this many rows for them.
const SEARCHED_ROWS: usize = 200_000;

const PLACE: &str = r#""__$start_lsn", "__$seqval""#;
const BACKWARDS: &str = r#"ORDER BY "__$start_lsn" DESC, "__$seqval" DESC, "__$operation" DESC"#;

/// The LSN and `__$seqval` of the oldest change that a page covered.
pub type Bookmark = (Lsn, Lsn);

/// Hands `visit` about `most` change rows from before the bookmark, before-images included. The rows
/// of one change are never split. Returns where to go on, unless the range is exhausted; a search for
/// a key may have to go on after a page that found nothing.
pub fn newest_first(
    db: &mut Connection,
    selection: &Selection,
    before: Option<Bookmark>,
    most: usize,
    mut visit: impl FnMut(Change),
) -> Result<Option<Bookmark>> {
    let (engine, instance) = (db.engine(), &selection.instance);
    let mut bounds = selection.bounds(db)?;
    let key_condition = std::mem::replace(&mut bounds.condition, "1 = 1".into());
    if let Some(bookmark) = before.filter(|(lsn, _)| *lsn <= selection.to) {
        bounds.condition = format!("({PLACE}) < {}", literal(engine, bookmark));
        bounds.to = sql::no_bound(engine);
    }
    db.snapshot(|db| {
        check_range(db, instance, selection.from, selection.to)?;
        let reach = if selection.key.is_some() { SEARCHED_ROWS } else { most };
        let rows = bounds.rows(engine, instance);
        let mut floor = None;
        stream_by_index(
            db,
            &format!("SELECT {PLACE} FROM {rows} {BACKWARDS} LIMIT 1 OFFSET {reach}"),
            |row| {
                floor = Some(FromRow::from_row(row)?);
                Ok(ControlFlow::Continue(()))
            },
        )?;
        let above_floor = floor.map(|floor| format!("AND ({PLACE}) >= {}", literal(engine, floor)));
        let wanted = format!("{key_condition} {}", above_floor.unwrap_or_default());
        let rows = match engine {
            // Its index scan would go on past the floor, through the whole of that transaction.
            Engine::Postgres => {
                format!("(SELECT * FROM {rows} {BACKWARDS} LIMIT {}) AS near WHERE {wanted}", reach + 2)
            }
            Engine::Sqlite => {
                bounds.from = floor.map_or(bounds.from, |_| sql::no_bound(engine));
                format!("{} AND {wanted}", bounds.rows(engine, instance))
            }
        };
        let columns = sql::column_list(instance);
        let page = format!(
            r#"SELECT {KEY}, "__$update_mask", {columns} FROM {rows} {BACKWARDS} LIMIT {}"#,
            most + 2
        );
        let (mut count, mut last) = (0, None);
        stream_by_index(db, &page, |row| {
            let change = change(row, true)?;
            let place = change.seqval.map(|seqval| (change.lsn, seqval));
            if count >= most && place != last {
                floor = last;
                return Ok(ControlFlow::Break(()));
            }
            (count, last) = (count + 1, place);
            visit(change);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(floor)
    })
}

fn literal(engine: Engine, (lsn, seqval): Bookmark) -> String {
    format!("({}, {})", engine.bytes(lsn.as_bytes()), engine.bytes(seqval.as_bytes()))
}
