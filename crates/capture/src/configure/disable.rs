//! Removing capture instances, and in the end every trace of capture.

use rowtide_db::catalog::Pattern;
use rowtide_db::state::require_administrator;
use rowtide_db::{Connection, Result, params};

use super::{exclusively, patterns};
use crate::storage::{self, FORMAT, change_table, instance, state};
use crate::{Instance, instances, read, source};

/// Stops capturing tables, patterns or instances, and drops their history. A pattern that was
/// enabled is forgotten; a table that one takes in is left out of it from now on.
pub fn disable(db: &mut Connection, tables: &[impl AsRef<str>]) -> Result<Vec<Instance>> {
    storage::require_installed(db)?;
    require_administrator(db)?;
    exclusively(db, |db| {
        let (all, rules) = (instances(db)?, patterns::load(db)?);
        let (mut chosen, mut forgotten) = (Vec::new(), Vec::new());
        for text in tables.iter().map(AsRef::as_ref) {
            let pattern = Pattern::parse(db, text)?;
            let is_kept = rules.iter().any(|rule| rule.tables.pattern == pattern);
            let select = if is_kept { instance::select } else { instance::select_some };
            chosen.extend(select(db, &all, text)?);
            forgotten.push(pattern);
        }
        chosen.sort_by_key(|instance| instance.id);
        chosen.dedup();
        remove(db, &chosen, &forgotten).map(|()| chosen)
    })
}

/// Drops these instances and their history.
pub fn disable_instances(db: &mut Connection, chosen: &[Instance]) -> Result<()> {
    require_administrator(db)?;
    exclusively(db, |db| remove(db, chosen, &[]))
}

/// Drops every instance and pattern, and releases the log.
pub fn disable_all(db: &mut Connection) -> Result<Vec<Instance>> {
    if !storage::is_installed(db)? {
        return Ok(Vec::new());
    }
    require_administrator(db)?;
    exclusively(db, |db| {
        let (all, rules) = (instances(db)?, patterns::load(db)?);
        remove(db, &all, &rules.into_iter().map(|rule| rule.tables.pattern).collect::<Vec<_>>()).map(|()| all)
    })
}

/// Removes all that capture has put into the database.
pub fn uninstall(db: &mut Connection) -> Result<()> {
    disable_all(db)?;
    FORMAT.uninstall(db, storage::drop_all)
}

/// Takes back an `enable` that failed midway, as far as the connection still allows.
pub(super) fn undo_enable(db: &mut Connection, made: &[Instance], was_installed: bool) {
    let mut undo = || {
        if storage::is_installed(db)? {
            remove(db, made, &[])?;
        }
        if was_installed { Ok(()) } else { uninstall(db) }
    };
    if let Err(error) = undo() {
        tracing::warn!("cannot undo what was enabled so far: {}. Run `rowtide disable`.", error.cause());
    }
}

fn remove(db: &mut Connection, chosen: &[Instance], forgotten: &[Pattern]) -> Result<()> {
    let source = source::of(db);
    db.transaction(|db| patterns::forget(db, forgotten))?;
    for instance in chosen {
        db.transaction(|db| {
            state::next_generation(db)?;
            // A scan may have changed it while we waited.
            let Some(instance) = instance::instance(db, instance.id)? else { return Ok(()) };
            let max_lsn = read::stored_max_lsn(db)?;
            db.execute("UPDATE rowtide.capture_state SET disabled_lsn = $1", params![max_lsn])?;
            patterns::leave_out(db, &instance.source)?;
            instance.delete(db)?;
            change_table::drop(db, &instance)?;
            source.detach(db, &instance)
        })
        .map_err(|error| error.context(format!("cannot disable {}", instance.name)))?;
    }
    let is_idle = db.transaction(|db| {
        let is_idle = db.query_one(
            "SELECT NOT EXISTS (SELECT 1 FROM rowtide.instances) AND NOT EXISTS (SELECT 1 FROM rowtide.capture_patterns)",
            &[],
        )?;
        if is_idle {
            state::next_generation(db)?;
            db.execute("UPDATE rowtide.capture_state SET is_logging = $1", params![false])?;
            db.batch(db.engine().pick("TRUNCATE rowtide.transactions", "DELETE FROM rowtide.transactions"))?;
        }
        Ok(is_idle)
    })?;
    if is_idle { source.stop_log(db) } else { Ok(()) }
}
