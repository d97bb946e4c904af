//! The checks of a PostgreSQL server.

use std::time::Duration;

use rowtide_db::params;
use rowtide_db::postgres::describe_sessions;

use super::Visit;
use crate::health::{Finding, Level};
use crate::{Connection, Location, Result, capture};

/// Each query gives what is wrong and the fix.
const SETTINGS: &str = include_str!("settings.sql");
const SLOTS: &str = include_str!("slots.sql");

pub(super) fn examine(visit: &mut Visit, long_transaction: Duration) -> Result<()> {
    visit.check("pooler", "no pooler shares this connection", |_| Ok(Vec::new()))?;
    visit.check("replication", "the server and this role allow logical decoding", |visit| {
        let (refusal, level) = (capture::check_database(&mut visit.db).err(), visit.level_for_capture());
        Ok(refusal.iter().map(|error| Finding::new(level, "replication", error.to_string())).collect())
    })?;
    visit.check("settings", "commits are durable, and DDL is seen as it commits", |visit| {
        ask(&mut visit.db, "settings", SETTINGS)
    })?;
    visit.check("slots", "slots are free, in use and capped", |visit| ask(&mut visit.db, "slots", SLOTS))?;
    visit.check("transactions", "no transaction has been open for long", |visit| {
        long_transactions(&mut visit.db, long_transaction)
    })
}

fn ask(db: &mut Connection, topic: &str, query: &'static str) -> Result<Vec<Finding>> {
    let finding = |(is_problem, text, fix): (bool, String, String)| {
        Finding::new(if is_problem { Level::Problem } else { Level::Warning }, topic, text).fix(fix)
    };
    Ok(db.query(query, &[])?.into_iter().map(finding).collect())
}

/// A pooler hands one server session to two clients, or gives a client a session that is older than it.
pub(super) fn pooler(location: &Location) -> Result<Option<Finding>> {
    if !matches!(location, Location::Postgres(_)) {
        return Ok(None);
    }
    let (location, mut sessions) = (location.clone().stateless(), Vec::new());
    for _ in 0..3 {
        let session = "SELECT pid || ' ' || backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()";
        let session: String = location.connect()?.query_one(session, &[])?;
        if sessions.contains(&session) {
            let text = "connections go through a pooler, which breaks the leases and replication of capture and sync";
            let fix =
                "give rowtide the host and port of PostgreSQL itself; only the queue works through a pooler";
            return Ok(Some(Finding::new(Level::Problem, "pooler", text).fix(fix)));
        }
        sessions.push(session);
    }
    Ok(None)
}

pub(super) fn right_to_install(db: &mut Connection) -> Result<Vec<Finding>> {
    let query = "SELECT true, 'this role may not create rowtide''s schemas',
                        format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
                 WHERE NOT has_database_privilege(current_database(), 'CREATE')";
    ask(db, "rights", query)
}

fn long_transactions(db: &mut Connection, limit: Duration) -> Result<Vec<Finding>> {
    let open: Vec<(Option<i32>, String)> = db.query(
        "SELECT pid, format('SELECT pg_terminate_backend(%s)', pid) FROM pg_stat_activity
         WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
           AND coalesce(backend_xid, backend_xmin) IS NOT NULL AND xact_start < now() - $1 * interval '1 s'
         UNION ALL
         SELECT NULL, format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts WHERE prepared < now() - $1 * interval '1 s'",
        params![limit.as_secs() as i64],
    )?;
    let finding = |(pid, statement): (Option<i32>, String)| {
        let text = format!("{} is still open, and holds back WAL or vacuum", describe_sessions(db, &[pid])?);
        Ok(Finding::new(Level::Warning, "transactions", text)
            .fix(format!("let it commit, or end it: {statement}")))
    };
    open.into_iter().map(finding).collect()
}
