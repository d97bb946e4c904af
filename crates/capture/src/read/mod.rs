//! Reading changes by LSN range.

mod newest;
mod pages;
mod range;
pub mod sql;
mod times;
mod window;

use std::ops::ControlFlow;

use rowtide_db::{Connection, Error, FromValue, Result, Value};
use rowtide_model::{Change, Lsn, Operation, UpdateMask};

pub use self::newest::{Bookmark, newest_first};
pub use self::pages::all_changes;
pub(crate) use self::range::{GAP_FIX, RANGE_FIX};
pub use self::range::{check_range, max_lsn, may_read, min_lsn, stored_max_lsn, visible_max_lsn};
pub use self::times::{TimeRelation, map_lsn_to_time, map_time_to_lsn};
pub use self::window::{Edge, Selected, Window, follow, select, select_instance};
use crate::Instance;

/// Which changes of one instance to read. Both bounds are inclusive, and `from` may be one above `to`.
#[derive(Clone, Debug)]
pub struct Selection {
    pub instance: Instance,
    pub from: Lsn,
    pub to: Lsn,
    /// Only the row with these key values, in key order, as text.
    pub key: Option<Vec<String>>,
}

impl Selection {
    pub fn new(instance: Instance, from: Lsn, to: Lsn) -> Selection {
        Selection { instance, from, to, key: None }
    }

    fn bounds(&self, db: &mut Connection) -> Result<sql::Bounds> {
        let engine = db.engine();
        let mut bounds = sql::Bounds::of(engine, self.from, self.to);
        if let Some(values) = &self.key {
            bounds.condition = sql::key_condition(engine, &self.instance, values)?;
            let trial = format!(
                "SELECT 1 FROM {} WHERE {} LIMIT 0",
                self.instance.change_table(engine),
                bounds.condition
            );
            db.batch(&trial)
                .map_err(|error| error.or_fix("give a value of each key column's type, in key order"))?;
        }
        Ok(bounds)
    }
}

/// The row filter of all changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllFilter {
    All,
    /// Also the row before each update.
    AllUpdateOld,
}

/// The row filter of net changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetFilter {
    All,
    /// Updates say which columns changed.
    AllWithMask,
    /// Inserts and updates are both [`Operation::Merge`].
    AllWithMerge,
}

impl AllFilter {
    pub const ALL: [AllFilter; 2] = [AllFilter::All, AllFilter::AllUpdateOld];

    pub fn name(self) -> &'static str {
        ["all", "all update old"][self as usize]
    }
}

impl NetFilter {
    pub const ALL: [NetFilter; 3] = [NetFilter::All, NetFilter::AllWithMask, NetFilter::AllWithMerge];

    pub fn name(self) -> &'static str {
        ["all", "all with mask", "all with merge"][self as usize]
    }
}

/// Hands `visit` one change for each key that changed in the range, in the order of their last
/// changes. It reads one snapshot, which stays open until the last is handed over.
pub fn net_changes(
    db: &mut Connection,
    selection: &Selection,
    filter: NetFilter,
    mut visit: impl FnMut(Change) -> Result<()>,
) -> Result<()> {
    let (engine, instance) = (db.engine(), &selection.instance);
    if !instance.supports_net_changes() {
        return Err(Error::invalid(format!("{} has no key, so it has no net changes", instance.name))
            .fix("enable an instance with --index, or read all changes"));
    }
    let query = sql::net_changes(engine, instance, &selection.bounds(db)?, &engine.text(filter.name()));
    prepare_connection(db)?;
    db.snapshot(|db| {
        check_range(db, instance, selection.from, selection.to)?;
        db.stream(&query, |row| visit(change(row, false)?).map(ControlFlow::Continue))
    })
}

/// Gives a SQLite connection the function that [`sql::net_changes`] calls.
pub fn prepare_connection(db: &mut Connection) -> Result<()> {
    match db.engine() {
        rowtide_db::Engine::Postgres => Ok(()),
        rowtide_db::Engine::Sqlite => crate::sqlite::register_mask_union(db),
    }
}

fn change(mut row: Vec<Value>, has_seqval: bool) -> Result<Change> {
    let mut own = row.drain(..3 + usize::from(has_seqval));
    let mut next = || own.next().unwrap_or_default();
    let lsn = Lsn::from_value(next())?;
    let seqval = has_seqval.then(|| Lsn::from_value(next())).transpose()?;
    let operation = Operation::from_code(i64::from_value(next())?);
    let mask = Option::from_value(next())?.map(UpdateMask::from_bytes);
    drop(own);
    let operation = operation.ok_or_else(|| Error::failed("a change row has an unknown operation"))?;
    Ok(Change { lsn, seqval, operation, mask, values: row })
}
