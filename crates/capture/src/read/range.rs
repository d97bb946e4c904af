//! Which ranges can be answered, and for whom.

use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, params};
use rowtide_model::Lsn;

use super::sql;
use crate::{Instance, storage};

pub(crate) const GAP_FIX: &str = "reload from the source table, then go on from the maximum LSN";
pub(crate) const RANGE_FIX: &str =
    "stay between the minimum and the maximum LSN; if your checkpoint is below the minimum, reload";

/// The greatest LSN that has been captured, database-wide.
pub fn max_lsn(db: &mut Connection) -> Result<Lsn> {
    let max = stored_max_lsn(db).map_err(|error| storage::require_installed(db).err().unwrap_or(error))?;
    if max == Lsn::ZERO { Err(storage::nothing_captured()) } else { Ok(max) }
}

/// The same, but [`Lsn::ZERO`] while nothing is captured.
pub fn stored_max_lsn(db: &mut Connection) -> Result<Lsn> {
    Ok(db.query_opt(&sql::max_lsn(db.engine()), &[])?.unwrap_or(Lsn::ZERO))
}

/// The same, but below every captured commit that the session cannot yet see in its source table, such as
/// one that waits for a synchronous standby. So a copy of the tables that is made now holds all up to it.
pub fn visible_max_lsn(db: &mut Connection) -> Result<Lsn> {
    if db.engine() == Engine::Sqlite {
        return stored_max_lsn(db);
    }
    // With no standby to wait for, a commit is hidden only for an instant. A snapshot hides the
    // transactions that it lists, and those that have begun from its `xmax` on.
    let query = "WITH recent AS (
            SELECT start_lsn, ('x' || encode(tran_id, 'hex'))::bit(32)::bigint AS id
            FROM rowtide.transactions ORDER BY start_lsn DESC
            LIMIT CASE current_setting('synchronous_standby_names') WHEN '' THEN 100 ELSE 10000 END)
        SELECT start_lsn FROM rowtide.transactions WHERE start_lsn < coalesce((
            SELECT start_lsn FROM recent, pg_snapshot_xmax(pg_current_snapshot()) AS unlisted
            WHERE id IN (SELECT running::xid::text::bigint FROM pg_snapshot_xip(pg_current_snapshot()) AS running)
               OR (id - unlisted::text::bigint) & 4294967295 < age(unlisted::xid)
            ORDER BY start_lsn LIMIT 1), $1)
        ORDER BY start_lsn DESC LIMIT 1";
    Ok(db.query_opt(query, params![Lsn::MAX])?.unwrap_or(Lsn::ZERO))
}

/// The instance's low-water mark as it is now.
pub fn min_lsn(db: &mut Connection, instance: &Instance) -> Result<Lsn> {
    db.query_opt("SELECT start_lsn FROM rowtide.instances WHERE id = $1", params![instance.id])?
        .ok_or_else(|| disabled(instance))
}

/// Whether the session's role may see the instance's changes.
pub fn may_read(db: &mut Connection, instance: &Instance) -> Result<bool> {
    match db.engine() {
        Engine::Postgres => db.query_one("SELECT rowtide.may_read_changes($1)", params![instance.id]),
        Engine::Sqlite => Ok(true),
    }
}

/// Fails with [`ErrorKind::OutOfRange`], [`ErrorKind::Gap`] or [`ErrorKind::Denied`] unless the
/// inclusive range can be answered in full. Call it in the snapshot that reads the range.
pub fn check_range(db: &mut Connection, instance: &Instance, from: Lsn, to: Lsn) -> Result<()> {
    type Problems = Option<(Option<String>, Option<String>)>;
    let arguments = params![instance.id, from, to, if to == Lsn::MAX { to } else { to.increment() }];
    let problems: Problems = match db.engine() {
        Engine::Postgres => {
            db.query_opt("SELECT * FROM rowtide.range_problems($1, $2, $3, $4)", arguments)?
        }
        Engine::Sqlite => {
            db.query_opt(&sql::range_problems(Engine::Sqlite, "$1", "$2", "$3", "$4"), arguments)?
        }
    };
    match problems.ok_or_else(|| disabled(instance))? {
        (Some(cause), _) => Err(Error::new(ErrorKind::OutOfRange, cause).fix(RANGE_FIX)),
        (_, Some(cause)) => Err(Error::new(ErrorKind::Gap, cause).fix(GAP_FIX)),
        (None, None) => Ok(()),
    }
}

fn disabled(instance: &Instance) -> Error {
    Error::new(ErrorKind::OutOfRange, format!("the capture instance {} has been disabled", instance.name))
        .fix("enable the table again, and reload")
}
