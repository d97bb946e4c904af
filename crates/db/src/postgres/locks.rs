//! Taking locks without holding the application up for long.

use rowtide_model::TableName;

use crate::{Connection, Engine, Error, ErrorKind, Result, params};

/// While we wait for a table's lock, the application queues behind us. This is still longer than the
/// second after which autovacuum gives way.
pub const LOCK_TIMEOUT: &str = "3s";

/// Locks a table and its partitions in `mode` until the open transaction ends, or names who is in
/// the way. Later statements of the transaction keep the timeout.
pub fn lock_table(db: &mut Connection, table: &TableName, mode: &str) -> Result<()> {
    let sql_name = Engine::Postgres.table(table);
    let attempt = db.batch(&format!(
        "SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; SAVEPOINT locking;
         LOCK TABLE {sql_name} IN {mode} MODE; RELEASE locking"
    ));
    if attempt.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::Busy) {
        return attempt;
    }
    db.batch("ROLLBACK TO locking")?;
    let holders = db.query(
        "SELECT DISTINCT pid FROM pg_locks
         WHERE granted AND pid IS DISTINCT FROM pg_backend_pid()
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
           AND (relation = $1::regclass OR relation IN (SELECT relid FROM pg_partition_tree($1::regclass)))",
        params![sql_name],
    )?;
    let holders = describe_sessions(db, &holders)?;
    Err(Error::new(
        ErrorKind::Busy,
        format!("waited {LOCK_TIMEOUT} for {table}, which is in use by {holders}"),
    )
    .fix("let that transaction end, or end it with pg_terminate_backend(pid), and try again"))
}

/// Names sessions by process id; `None` stands for a prepared transaction, as in `pg_locks`. Their
/// queries stay out, since those may hold secrets.
pub fn describe_sessions(db: &mut Connection, pids: &[Option<i32>]) -> Result<String> {
    let mut descriptions = Vec::new();
    for pid in pids {
        descriptions.extend(match pid {
            None => Some("a prepared transaction (see pg_prepared_xacts)".to_owned()),
            Some(pid) => db.query_opt(
                "SELECT format('session %s (%s)', pid, concat_ws(', ', 'user ' || usename,
                     nullif(application_name, ''), state, 'since ' || date_trunc('second', xact_start)))
                 FROM pg_stat_activity WHERE pid = $1",
                params![*pid],
            )?,
        });
    }
    Ok(if descriptions.is_empty() {
        "a session that has since ended".into()
    } else {
        descriptions.join(" and ")
    })
}
