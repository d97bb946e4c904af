//! The tables and columns that a sync knows. Rules hang on these and not on names, so they follow renames.

use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use super::Mask;
use crate::feed::{Source, SourceColumn};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KnownTable {
    pub name: TableName,
    /// Whether the user named it, so that its absence is an error.
    pub is_named: bool,
    pub target_name: Option<String>,
    pub filter: Option<String>,
    /// Changes with each reload that the user asks for.
    pub reload: Option<i64>,
    /// When the sync took it in, in microseconds. A table that is taken in again numbers its columns anew.
    pub known_since: i64,
    pub columns: Vec<KnownColumn>,
    /// See [`Source::origin`].
    origin: Option<String>,
    /// See [`Source::lineage`].
    lineage: String,
    last_id: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KnownColumn {
    /// Never used again in this table.
    pub id: u32,
    pub name: String,
    /// Its name when a rule first named it. The same command then still works after a rename.
    pub named_as: Option<String>,
    /// Its name when the row filter was written.
    pub filter_name: Option<String>,
    pub is_included: bool,
    pub mask: Mask,
    pub target_name: Option<String>,
    source_id: i32,
    serial: Option<u32>,
}

impl KnownTable {
    pub fn new(source: &Source) -> KnownTable {
        let mut table = KnownTable {
            name: source.name.clone(),
            is_named: false,
            target_name: None,
            filter: None,
            reload: None,
            known_since: jiff::Timestamp::now().as_microsecond(),
            columns: Vec::new(),
            origin: None,
            lineage: String::new(),
            last_id: 0,
        };
        table.follow(source, false);
        table
    }

    /// Afterwards the columns are the source's, in its order. Returns a notice for each new one that stays out.
    pub fn follow(&mut self, source: &Source, is_restricted: bool) -> Vec<String> {
        let before = std::mem::take(&mut self.columns);
        let has_ids = self.origin.is_some() && self.origin == source.origin;
        let checks_serials = is_restricted && self.lineage == source.lineage;
        let mut notices = Vec::new();
        for (place, column) in source.columns.iter().enumerate() {
            let known = match has_ids {
                true => before.iter().find(|known| known.source_id == column.id),
                false => namesake(&before, source, place)
                    .filter(|known| !(checks_serials && is_impostor(&before, known, column)))
                    .or_else(|| presumed_renamed(&before, &source.columns, place, is_restricted)),
            };
            let known = known.cloned().unwrap_or_else(|| {
                let name = format!("{}.{}", source.name, column.name);
                notices.extend(
                    is_restricted
                        .then(|| format!("the new column {name} stays out until --add-columns names it")),
                );
                self.last_id += 1;
                KnownColumn {
                    id: self.last_id,
                    name: String::new(),
                    named_as: None,
                    filter_name: None,
                    is_included: !is_restricted,
                    mask: Mask::None,
                    target_name: None,
                    source_id: 0,
                    serial: None,
                }
            });
            let (name, source_id, serial) = (column.name.clone(), column.id, column.serial);
            self.columns.push(KnownColumn { name, source_id, serial, ..known });
        }
        self.origin.clone_from(&source.origin);
        self.lineage.clone_from(&source.lineage);
        notices
    }

    pub fn ask_for_reload(&mut self) {
        // The target may remember the reloads of an earlier sync of this name.
        self.reload = Some(jiff::Timestamp::now().as_microsecond().max(self.reload.unwrap_or(0) + 1));
    }
}

impl KnownColumn {
    fn is_hidden(&self) -> bool {
        !self.is_included || self.mask != Mask::None
    }
}

/// With no ids, the column that had this one's name, unless a hidden one may have taken that name.
fn namesake<'a>(before: &'a [KnownColumn], source: &Source, place: usize) -> Option<&'a KnownColumn> {
    let (now, name) = (&source.columns, &source.columns[place].name);
    let exact = before.iter().position(|known| known.name == *name);
    let old_place =
        exact.or_else(|| before.iter().position(|known| known.name.eq_ignore_ascii_case(name)))?;
    // Columns keep their order, and move up only when earlier ones are dropped.
    let is_among = |columns: &[SourceColumn], known: &KnownColumn| {
        columns.iter().any(|column| column.name.eq_ignore_ascii_case(&known.name))
    };
    let earlier = before.iter().take(old_place.max(place + 1)).skip(place);
    // It may have been dropped itself, and a later one renamed. No key column can be dropped.
    let may_be_dropped = now.len() < before.len() && !source.key.contains(&place);
    let later = before[old_place + 1..]
        .iter()
        .take_while(|known| may_be_dropped && !is_among(&now[place + 1..], known));
    let mut rivals = earlier.chain(later).filter(|known| known.is_hidden());
    let known = &before[old_place];
    (known.is_hidden() || rivals.all(|rival| is_among(&now[..place], rival))).then_some(known)
}

/// Whether serials show that a column is another than the shown one whose name it has.
fn is_impostor(before: &[KnownColumn], namesake: &KnownColumn, column: &SourceColumn) -> bool {
    let is_other = match namesake.serial {
        Some(_) => column.serial != namesake.serial,
        None => column.serial.is_some() && before.iter().any(|known| known.serial == column.serial),
    };
    is_other && !namesake.is_hidden()
}

/// With no ids, a new name in the place of one that has gone looks like a rename. It may as well be a
/// new column, so a restricted sync believes it only where that shows nothing.
fn presumed_renamed<'a>(
    before: &'a [KnownColumn],
    now: &[SourceColumn],
    place: usize,
    is_restricted: bool,
) -> Option<&'a KnownColumn> {
    let known = before.get(place)?;
    let has_gone = now.iter().all(|column| !column.name.eq_ignore_ascii_case(&known.name));
    let is_new_name = before.iter().all(|other| !other.name.eq_ignore_ascii_case(&now[place].name));
    (has_gone && is_new_name && (known.is_hidden() || !is_restricted)).then_some(known)
}
