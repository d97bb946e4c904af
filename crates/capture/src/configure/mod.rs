//! Deciding what is captured.

mod disable;
mod enable;
pub(crate) mod patterns;
mod plan;

use rowtide_db::sqlite::Schema;
use rowtide_db::state::{binding, may_administer, require_administrator};
use rowtide_db::{Connection, Engine, Result};

pub use self::disable::{disable, disable_all, disable_instances, uninstall};
pub use self::enable::{EnableOptions, Enabled, enable};
pub use self::plan::longest_name;
pub(crate) use self::plan::usable_keys;
use crate::storage::{self, gaps, state};
use crate::{instances, postgres, read, source};

/// Marks a PostgreSQL base backup as the copy that it is, which its fingerprint does not show.
pub fn notice_restore(db: &mut Connection) -> Result<()> {
    let can_tell = db.engine() == Engine::Postgres && storage::is_installed(db)? && may_administer(db)?;
    if can_tell && postgres::slot::is_base_backup(db)? { binding::unbind(db) } else { Ok(()) }
}

/// Starts capture anew in a restored or promoted database. History is kept, and ends in a gap.
/// The caller then declares the database the original with [`binding::rebind`].
pub fn adopt(db: &mut Connection) -> Result<()> {
    if !storage::is_installed(db)? {
        return Ok(());
    }
    require_administrator(db)?;
    if state::load(db)?.is_logging {
        source::of(db).check_database(db)?;
        restart_log(db, "the database was restored, moved or promoted")?;
    }
    Ok(())
}

/// Gives up on the unread log, and opens a gap in every instance until it is attached again.
pub(crate) fn restart_log(db: &mut Connection, cause: &str) -> Result<()> {
    exclusively(db, |db| {
        let is_logging = db.transaction(|db| {
            state::next_generation(db)?;
            let last_whole = read::stored_max_lsn(db)?;
            for mut instance in instances(db)? {
                gaps::open(db, &mut instance, last_whole, cause)?;
                instance.save(db)?;
            }
            Ok(state::load(db)?.is_logging)
        })?;
        if is_logging { source::of(db).start_log(db) } else { Ok(()) }
    })
}

/// Fails unless this session may change what is captured.
fn require_control(db: &mut Connection) -> Result<()> {
    require_administrator(db)?;
    notice_restore(db)?;
    binding::require_original(db)
}

/// Runs `work` while nobody else changes what is captured. On PostgreSQL that cannot be one
/// transaction: a slot is made outside of any, and each table's lock should be brief.
fn exclusively<T>(db: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    if db.engine() == Engine::Sqlite {
        return Schema::with_room(db, |db| db.transaction(work));
    }
    db.batch("SELECT pg_advisory_lock(hashtext('rowtide'), hashtext('configure capture'))")?;
    let outcome = work(db);
    let unlocked = db.batch("SELECT pg_advisory_unlock(hashtext('rowtide'), hashtext('configure capture'))");
    outcome.and_then(|result| unlocked.map(|()| result))
}
