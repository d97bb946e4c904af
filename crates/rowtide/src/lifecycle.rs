//! What concerns every part that is installed in a database.

use rowtide_db::state::binding::{self, Standing};
use rowtide_db::state::{installed_parts, require_administrator};

use crate::{Connection, Error, Result, capture, queue, tracking};

/// Lets jobs run in a restored, moved or promoted database. Its history is kept, and ends in a gap.
///
/// Unless it `replaces_original`, it becomes a new source, which the original's targets refuse.
/// Returns false if the database was the original all along.
pub fn adopt(db: &mut Connection, replaces_original: bool) -> Result<bool> {
    if installed_parts(db)?.is_empty() {
        return Err(Error::invalid("rowtide is not installed in this database").fix("check --db"));
    }
    capture::notice_restore(db)?;
    tracking::notice_restore(db)?;
    match binding::standing(db)? {
        Standing::Original => return Ok(false),
        Standing::Standby => return binding::require_original(db).map(|()| false),
        Standing::Promoted | Standing::Copy => require_administrator(db)?,
    }
    capture::adopt(db)?;
    db.transaction(|db| {
        if !replaces_original {
            binding::renew_database_id(db)?;
            crate::sync::adopt(db)?;
        }
        tracking::adopt(db)?;
        queue::adopt(db, replaces_original)?;
        binding::rebind(db)
    })?;
    Ok(true)
}

/// Removes everything that rowtide has put into the database, history included.
pub fn uninstall(db: &mut Connection) -> Result<()> {
    crate::sync::uninstall(db)?;
    tracking::uninstall(db)?;
    capture::uninstall(db)?;
    queue::dialogs::uninstall(db)?;
    queue::uninstall(db)?;
    crate::servers::uninstall(db)?;
    match installed_parts(db)?.first() {
        Some(part) => Err(Error::invalid(format!("a newer rowtide has installed {part} here"))
            .fix("uninstall with that one")),
        None => Ok(()),
    }
}
