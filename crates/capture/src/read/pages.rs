//! All changes of several instances in commit order, in bounded memory, with no transaction open
//! while the caller works.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::ControlFlow;

use rowtide_db::{Connection, Engine, Result};
use rowtide_model::{Change, Lsn, Operation, Value};

use super::{AllFilter, Selection, change, check_range, sql};
use crate::Instance;
use crate::storage::change_table::KEY;

const MEMORY_BYTES: usize = 16 << 20;
const FIRST_PAGE_ROWS: usize = 64;

type Place = (Lsn, Option<Lsn>, Operation);

fn place(change: &Change) -> Place {
    (change.lsn, change.seqval, change.operation)
}

/// Hands `visit` every change in the selections, ordered across tables as they were made. Every
/// range is checked before the first change is handed over. An instance's columns may change between
/// two calls of `visit`.
pub fn all_changes(
    db: &mut Connection,
    selections: &[Selection],
    filter: AllFilter,
    mut visit: impl FnMut(&Instance, Change) -> Result<()>,
) -> Result<()> {
    let budget = MEMORY_BYTES / selections.len().max(1);
    let cursor = |selection: &Selection| Cursor {
        selection: selection.clone(),
        filter,
        page: VecDeque::new(),
        page_rows: FIRST_PAGE_ROWS,
        budget,
        last: None,
        has_more: true,
    };
    let mut cursors: Vec<_> = selections.iter().map(cursor).collect();
    let mut queue = BinaryHeap::new();
    for (index, cursor) in cursors.iter_mut().enumerate() {
        queue.extend(cursor.peek(db)?.map(|place| Reverse((place, index))));
    }
    while let Some(Reverse((_, index))) = queue.pop() {
        let cursor = &mut cursors[index];
        let change = cursor.page.pop_front().expect("only cursors with a change are queued");
        visit(&cursor.selection.instance, change)?;
        queue.extend(cursor.peek(db)?.map(|place| Reverse((place, index))));
    }
    Ok(())
}

struct Cursor {
    selection: Selection,
    filter: AllFilter,
    page: VecDeque<Change>,
    page_rows: usize,
    budget: usize,
    last: Option<Place>,
    has_more: bool,
}

impl Cursor {
    fn peek(&mut self, db: &mut Connection) -> Result<Option<Place>> {
        while self.page.is_empty() && self.has_more {
            if let Err(error) = self.turn_page(db) {
                // The capture job may have renamed a column under us.
                match crate::instance(db, self.selection.instance.id) {
                    Ok(Some(now)) if now.columns != self.selection.instance.columns => {
                        self.selection.instance = now
                    }
                    _ => return Err(error),
                }
            }
        }
        Ok(self.page.front().map(place))
    }

    fn turn_page(&mut self, db: &mut Connection) -> Result<()> {
        let (engine, Selection { instance, from, to, .. }) = (db.engine(), &self.selection);
        let mut bounds = self.selection.bounds(db)?;
        if let Some((lsn, Some(seqval), operation)) = self.last {
            let (lsn, seqval) = (engine.bytes(lsn.as_bytes()), engine.bytes(seqval.as_bytes()));
            bounds.condition += &format!(" AND ({KEY}) > ({lsn}, {seqval}, {})", operation as i32);
            bounds.from = sql::no_bound(engine);
        }
        let query = sql::all_changes(engine, instance, &bounds, &engine.text(self.filter.name()));
        let (mut page, mut bytes) = (VecDeque::new(), 0);
        let read = stream_by_index(db, &format!("{query} LIMIT {}", self.page_rows), |row| {
            bytes += size_of::<Change>() + row.iter().map(Value::size).sum::<usize>();
            page.push_back(change(row, true)?);
            Ok(if bytes < self.budget { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        });
        // Cleanup raises the mark before it deletes, so a range that is valid now was whole when read.
        check_range(db, instance, self.last.map_or(*from, |last| last.0), *to).and(read)?;
        self.has_more = page.len() == self.page_rows || bytes >= self.budget;
        self.page_rows = (page.len() * self.budget / 2 / bytes.max(1)).clamp(1, self.page_rows * 8);
        self.last = page.back().map(place).or(self.last);
        self.page = page;
        Ok(())
    }
}

/// Change tables outgrow their statistics, and PostgreSQL would then sort the rest of the range for each page.
pub(super) fn stream_by_index(
    db: &mut Connection,
    query: &str,
    visit: impl FnMut(Vec<Value>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    if db.engine() == Engine::Sqlite {
        return db.stream(query, visit);
    }
    db.transaction(|db| {
        db.batch("SET LOCAL enable_sort = off")?;
        db.stream(query, visit)?;
        db.batch("SET LOCAL enable_sort TO DEFAULT")
    })
}
