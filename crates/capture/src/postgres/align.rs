//! Which columns a row in the log has, when nothing reported the DDL.
//!
//! The log names a row's columns but does not number them, so a rename looks like a drop and an add.
//! The row's moment lies between the shape that we know and today's catalog, though. Columns keep
//! their order, and ids are never used again, which leaves few ways to number them. Names choose among
//! those, so a column that had another's name only between the two shapes can be mistaken for it.

use super::pgoutput::RelationColumn;
use super::shape::{Column, Shape};

/// A column id that the row may have.
struct Slot<'a> {
    id: i32,
    was: Option<&'a Column>,
    is: Option<&'a Column>,
}

/// The shape of the moment at which a row had `sent` for columns, and whether that is the only one
/// that fits. `today` is `None` if the table is gone.
pub(super) fn infer(
    known: &Shape,
    today: Option<&Shape>,
    sent: &[RelationColumn],
    sends_generated: bool,
) -> (Shape, bool) {
    let last = today.map_or(known.last_column + sent.len() as i32, |today| today.last_column);
    let is_unsent = |column: &Column| column.is_generated && !sends_generated;
    let slots: Vec<_> = (1..=last)
        .map(|id| Slot { id, was: known.column(id), is: today.and_then(|today| today.column(id)) })
        .filter(|slot| slot.was.is_some() || slot.id > known.last_column)
        .filter(|slot| !slot.is.or(slot.was).is_some_and(is_unsent))
        .collect();
    let [early, others @ ..] = [(false, false), (true, false), (false, true), (true, true)]
        .map(|(prefers_late, trusts_unseen)| assign(&slots, sent, prefers_late, trusts_unseen));
    // A column that is gone by now holds only history, whichever it was.
    let lasting = |choice: &Option<Vec<usize>>| {
        choice.iter().flatten().map(|&slot| slots[slot].is.map(|is| is.id)).collect::<Vec<_>>()
    };
    let is_certain = early.is_some() && others.iter().all(|other| lasting(other) == lasting(&early));
    let mut shape = known.clone();
    shape.columns.retain(|column| {
        is_unsent(column) && today.is_none_or(|today| today.column(column.id).is_none_or(is_unsent))
    });
    for (slot, sent) in early.iter().flatten().map(|&slot| &slots[slot]).zip(sent) {
        let base = slot.was.or(slot.is).cloned().unwrap_or_default();
        shape.columns.push(Column {
            id: slot.id,
            name: sent.name.clone(),
            type_id: sent.type_id,
            modifier: sent.modifier,
            is_generated: base.is_generated && sends_generated,
            // A rewrite erases the catalog's trace of a default that filled the column.
            is_filled: slot.is.is_none_or(|is| is.is_filled)
                || today.is_some_and(|today| today.files != known.files),
            ..base
        });
        shape.last_column = shape.last_column.max(slot.id);
    }
    shape.columns.sort_by_key(|column| column.id);
    (if early.is_some() { shape } else { known.clone() }, is_certain)
}

/// For each sent column its slot, such that the most names agree. A column that came and went unseen
/// may have had any name; `trusts_unseen` supposes that it had the right one.
fn assign(
    slots: &[Slot],
    sent: &[RelationColumn],
    prefers_late: bool,
    trusts_unseen: bool,
) -> Option<Vec<usize>> {
    // best[s][c] scores the columns from c on against the slots from s on.
    let mut best = vec![vec![None::<usize>; sent.len() + 1]; slots.len() + 1];
    best[slots.len()][sent.len()] = Some(0);
    let options = |best: &[Vec<Option<usize>>], s: usize, c: usize| {
        let Slot { was, is, .. } = slots[s];
        let agrees = |sent: &RelationColumn| {
            trusts_unseen && was.or(is).is_none()
                || [was, is].iter().flatten().any(|column| column.name == sent.name)
        };
        let take = sent.get(c).and_then(|sent| Some(best[s + 1][c + 1]? + usize::from(agrees(sent))));
        // A row lacks a column that was dropped before it, or that was added after it, and so after all its own.
        let may_lack =
            is.is_none() || was.is_none() && c == sent.len() || was.is_some_and(|was| was.is_generated);
        (take, best[s + 1][c].filter(|_| may_lack))
    };
    for s in (0..slots.len()).rev() {
        for c in 0..=sent.len() {
            let (take, skip) = options(&best, s, c);
            best[s][c] = take.max(skip);
        }
    }
    best[0][0]?;
    let mut choice = Vec::new();
    for s in 0..slots.len() {
        let (take, skip) = options(&best, s, choice.len());
        if take > skip || take == skip && !prefers_late {
            choice.push(s);
        }
    }
    Some(choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each column id, and `-` for a dropped one.
    fn shape(letters: &str) -> Shape {
        let column = |(name, id): (char, i32)| Column { id, name: name.into(), ..Column::default() };
        Shape {
            id: 1,
            schema: String::new(),
            name: String::new(),
            owner: String::new(),
            membership: None,
            files: 0,
            leaves: Vec::new(),
            attachments: Default::default(),
            is_watched: true,
            problem: None,
            columns: letters.chars().zip(1..).filter(|(name, _)| *name != '-').map(column).collect(),
            last_column: letters.len() as i32,
            keys: Vec::new(),
        }
    }

    fn ids(known: &str, sent: &str, today: &str) -> Option<Vec<i32>> {
        let sent: Vec<_> =
            sent.chars().map(|name| RelationColumn { name: name.into(), type_id: 0, modifier: 0 }).collect();
        let (shape, is_certain) = infer(&shape(known), Some(&shape(today)), &sent, false);
        is_certain.then(|| shape.columns.iter().map(|column| column.id).collect())
    }

    #[test]
    fn a_rename_is_told_from_a_drop_and_an_add() {
        assert_eq!(ids("ab", "ac", "ac"), Some(vec![1, 2]));
        assert_eq!(ids("ab", "ac", "a-c"), Some(vec![1, 3]));
        assert_eq!(ids("abc", "acb", "acb"), Some(vec![1, 2, 3]));
    }

    #[test]
    fn later_ddl_does_not_confuse_an_earlier_row() {
        assert_eq!(ids("ab", "abc", "a-xy"), Some(vec![1, 2, 3]));
        assert_eq!(ids("abc", "ac", "a--d"), Some(vec![1, 3]));
    }

    #[test]
    fn a_row_that_fits_two_live_columns_is_uncertain() {
        assert_eq!(ids("ab", "ax", "a-c"), None);
        assert_eq!(ids("ab", "a", "ab"), None);
        assert_eq!(ids("a", "ac", "a-c"), None);
    }
}
