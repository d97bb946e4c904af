//! The replication slot and its publication.

use std::time::{Duration, Instant};

use rowtide_db::postgres::describe_sessions;
use rowtide_db::state::binding::{self, Standing};
use rowtide_db::{Connection, Error, ErrorKind, Result, params, record};
use rowtide_model::Lsn;

use crate::storage::state;

/// A new slot waits for every open transaction that has written. It blocks nobody meanwhile.
const CREATION_SECONDS: u32 = 10;

record! {
    pub(crate) struct Slot {
        pub name: String,
        confirmed: Option<i64>,
        is_invalid: bool,
        reader: Option<i32>,
        pub retained_bytes: Option<i64>,
    }
}

pub(crate) fn find(db: &mut Connection) -> Result<Option<Slot>> {
    db.query_opt(
        "SELECT slot_name, (confirmed_flush_lsn - '0/0')::int8, wal_status = 'lost' OR restart_lsn IS NULL, active_pid,
                (pg_current_wal_lsn() - restart_lsn)::int8
         FROM pg_replication_slots s JOIN pg_database d ON d.oid = datoid
         WHERE slot_name = 'rowtide_' || d.oid AND datname = current_database()",
        &[],
    )
}

/// Why the slot cannot go on from `position`, if it cannot. Asked to, the server would silently start
/// wherever the slot now stands.
pub(crate) fn loss(db: &mut Connection, position: Lsn) -> Result<Option<&'static str>> {
    Ok(match find(db)? {
        None => Some("the replication slot was dropped"),
        Some(slot) if slot.is_invalid => {
            Some("the replication slot lost its WAL (see max_slot_wal_keep_size)")
        }
        Some(slot) if slot.confirmed > Some(position.position() as i64) => {
            Some("the replication slot was recreated, or moved on by someone else")
        }
        Some(_) => None,
    })
}

/// A base backup has neither slots nor the rows of unlogged tables, and nothing else tells it from its original.
pub(crate) fn is_base_backup(db: &mut Connection) -> Result<bool> {
    Ok(binding::standing(db)? == Standing::Original
        && state::load(db)?.is_logging
        && db.query_one("SELECT NOT EXISTS (SELECT FROM rowtide.scan_sessions)", &[])?
        && find(db)?.is_none())
}

/// Goes on after a promotion that the slot has come through. No backup holds a slot, so this server
/// was the original's standby, and its history is continuous.
pub(crate) fn accept_failover(db: &mut Connection) -> Result<()> {
    let position = state::load(db)?.position;
    if binding::standing(db)? == Standing::Promoted && loss(db, position)?.is_none() {
        tracing::info!("this server was promoted with its replication slot, so capture goes on");
        binding::rebind(db)?;
    }
    Ok(())
}

/// Makes the slot anew, and returns the WAL position that it starts at.
pub(super) fn create(db: &mut Connection) -> Result<u64> {
    drop(db)?;
    // First: a slot that meets changes from before its publication fails on them for ever.
    publish(db, |_| Ok(true))?;
    let failover = if db.postgres().version() >= 17 { ", failover => true" } else { "" };
    let create = format!(
        "SELECT (lsn - '0/0')::int8 FROM pg_create_logical_replication_slot(rowtide.slot_name(), 'pgoutput'{failover})"
    );
    let created = db.transaction(|db| {
        db.batch(&format!("SET LOCAL lock_timeout = '{CREATION_SECONDS}s'"))?;
        db.query_one::<i64>(&create, &[])
    });
    match created {
        Err(error) if error.kind() == ErrorKind::Busy => {
            let writers = db.query(
                "SELECT DISTINCT pid FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
                 WHERE locktype = 'transactionid' AND granted AND (xact_start > now() - $1 * interval '0.5 s') IS NOT TRUE",
                params![CREATION_SECONDS],
            )?;
            let cause = format!(
                "waited {CREATION_SECONDS}s to create the replication slot, for the open transaction of {}",
                describe_sessions(db, &writers)?
            );
            Err(Error::new(ErrorKind::Busy, cause)
                .fix("let that transaction end, or end it with pg_terminate_backend(pid), and try again"))
        }
        Err(error)
            if error.sql_state() == Some("53400") || error.cause().contains("max_replication_slots") =>
        {
            Err(error
                .fix("raise max_replication_slots and restart the server, or drop a slot that is not used"))
        }
        created => created.map(|position| position as u64),
    }
}

/// Puts the publication right, unless it is gone because someone is just disabling the last table.
pub(super) fn mend_publication(db: &mut Connection) -> Result<()> {
    publish(db, |db| db.query_one("SELECT is_logging FROM rowtide.capture_state FOR SHARE", &[]))
}

/// Puts the publication's options right, or makes it if it is missing and `is_wanted`.
fn publish(db: &mut Connection, is_wanted: fn(&mut Connection) -> Result<bool>) -> Result<()> {
    // From 18 on, a table under FULL refuses updates unless its generated columns are published.
    let generated = if db.postgres().version() >= 18 { ", publish_generated_columns = stored" } else { "" };
    let options = format!(
        "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true{generated})"
    );
    let is_right = "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot FROM pg_publication WHERE pubname = 'rowtide'";
    match db.query_opt(is_right, &[])? {
        Some(true) => Ok(()),
        Some(false) => db.batch(&format!("ALTER PUBLICATION rowtide SET {options}")),
        None => db.transaction(|db| {
            if !is_wanted(db)? {
                return Ok(());
            }
            let owner: String = db.query_one(
                "SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'rowtide'",
                &[],
            )?;
            db.batch(&format!(
                "CREATE PUBLICATION rowtide WITH {options}; ALTER PUBLICATION rowtide OWNER TO {owner}"
            ))
        }),
    }
}

pub(super) fn drop(db: &mut Connection) -> Result<()> {
    with_free_slot(db, |db, slot| db.execute("SELECT pg_drop_replication_slot($1)", params![&slot.name]))
        .map(|_| ())
}

/// Runs `work` on the slot, if there is one, once nobody else reads it.
pub(super) fn with_free_slot<T>(
    db: &mut Connection,
    mut work: impl FnMut(&mut Connection, &Slot) -> Result<T>,
) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let Some(slot) = find(db)? else { return Ok(None) };
        let is_patient = started.elapsed() < Duration::from_secs(5);
        // The reader is our own closing connection, or that of a process which has lost the lease.
        if slot.reader.is_some() && is_patient {
            let ended = db.execute("SELECT pg_terminate_backend($1)", params![slot.reader]);
            ended
                .map(|_| ())
                .or_else(|error| if error.kind() == ErrorKind::Denied { Ok(()) } else { Err(error) })?;
        } else {
            match work(db, &slot) {
                Err(error) if error.kind() == ErrorKind::Busy && is_patient => {}
                outcome => return outcome.map(Some),
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
