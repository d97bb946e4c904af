//! The queue's tables, and every change of a task's state.
//!
//! Enqueuing and claiming lock only their own rows. Every other change holds its server's lock, so
//! that one that frees an order key and one that blocks a task behind it cannot miss each other.

pub mod admit;
pub mod claim;
pub mod finish;
pub mod leases;

use jiff::Timestamp;
use rowtide_db::state::{Format, Readers, require_administrator, servers, share_function, share_table};
use rowtide_db::{Connection, Engine, Result, Sql, Value, params};

use crate::NewTask;
use crate::task::{MAX_ARGUMENT_BYTES, MAX_DURATION, MAX_NAME_BYTES};

/// A wake-up carries the server's key, and nothing of the task.
pub const CHANNEL: &str = "rowtide_tasks";

const FORMAT: Format = Format { part: "queue", migrations: &[create] };

const TABLES: [(&str, Readers); 7] = [
    ("rowtide.live_tasks", Readers::Nobody),
    ("rowtide.finished_tasks", Readers::Nobody),
    ("rowtide.task_tallies", Readers::Nobody),
    ("rowtide.task_turns", Readers::Nobody),
    ("rowtide.workers", Readers::Monitors),
    ("rowtide.tasks", Readers::Nobody),
    ("rowtide.task_counts", Readers::Monitors),
];
const FUNCTIONS: [&str; 4] = [
    "rowtide.enqueue(text, text, jsonb, text, text, int, timestamptz, text, text, int, interval, interval, text)",
    "rowtide.claim_tasks(text, bigint, timestamptz, boolean, int, int, bigint, boolean)",
    "rowtide.look_for_tasks(text, bigint, boolean, bigint, boolean)",
    "rowtide.tally_tasks()",
];

/// What a task keeps as it moves between the two tables.
const KEPT_COLUMNS: &str = r#"id, nonce, enqueued_at, timeout_ms, retry_delay_ms, priority, attempts, server,
    "database", "procedure", program, args, key, order_key, cron"#;

const NEW_COLUMNS: &str = r#"state, server, "database", "procedure", program, args, priority, key, order_key, cron,
    max_attempts, timeout_ms, retry_delay_ms, enqueued_at, run_at"#;

/// A task that has ever started may have had its effect, so it is never the one that is replaced.
/// A schedule that is added again keeps its due time, which a restart would otherwise skip.
const REPLACE_WAITING: &str = r#"ON CONFLICT (server, key, (cron IS NULL)) WHERE key IS NOT NULL AND started_at IS NULL
    DO UPDATE SET "database" = excluded."database", "procedure" = excluded."procedure", program = excluded.program,
        args = excluded.args, priority = excluded.priority, max_attempts = excluded.max_attempts,
        timeout_ms = excluded.timeout_ms, retry_delay_ms = excluded.retry_delay_ms, cron = excluded.cron,
        run_at = CASE WHEN old.cron = excluded.cron THEN old.run_at ELSE excluded.run_at END,
        state = CASE WHEN excluded.run_at > excluded.enqueued_at THEN excluded.state ELSE old.state END
    RETURNING id"#;

/// A statement with its `{holes}` filled for this engine.
pub fn sql(db: &Connection, template: &'static str) -> String {
    let engine = db.engine();
    let holes = [
        ("{kept columns}", KEPT_COLUMNS),
        ("{new columns}", NEW_COLUMNS),
        ("{replace waiting}", REPLACE_WAITING),
        ("{claimed columns}", claim::COLUMNS),
        ("{is for this worker}", &Sql::Literal(claim::IS_FOR_THIS_WORKER).text(engine)),
        (
            "{each of w.programs}",
            engine.pick("json_array_elements_text(w.programs::json)", "json_each(w.programs)"),
        ),
        ("{findings}", &Sql::Literal(leases::FINDINGS).text(engine)),
        (
            "{in $1}",
            engine
                .pick("= ANY (translate($1, '[]', '{}')::bigint[])", "IN (SELECT value FROM json_each($1))"),
        ),
        ("{each of $2}", engine.pick("json_array_elements_text($2)", "json_each($2)")),
        ("{skip locked}", engine.pick("FOR UPDATE SKIP LOCKED", "")),
        ("{for update}", engine.pick("FOR UPDATE", "")),
    ];
    fill(Sql::Literal(template).text(engine).into(), &holes)
}

fn fill(text: String, holes: &[(&str, &str)]) -> String {
    holes
        .iter()
        .fold(text, |text, (hole, with)| if text.contains(hole) { text.replace(hole, with) } else { text })
}

/// A list as one parameter, for `{in $1}` and `{each of $2}`.
pub fn list<T: serde::Serialize>(items: impl IntoIterator<Item = T>) -> Value {
    serde_json::to_string(&items.into_iter().collect::<Vec<_>>()).ok().into()
}

/// Runs `work` in a transaction that holds the server's lock, and gives it the database's time.
pub fn locked<T>(
    db: &mut Connection,
    server: &str,
    work: impl FnOnce(&mut Connection, Timestamp) -> Result<T>,
) -> Result<T> {
    db.transaction(|db| {
        let now = match db.engine() {
            Engine::Postgres => db.query_one(
                "SELECT clock_timestamp() FROM pg_advisory_xact_lock(hashtext('rowtide tasks'), hashtext($1))",
                params![server],
            )?,
            Engine::Sqlite => db.now()?,
        };
        work(db, now)
    })
}

/// [`locked`], for a worker: whatever its role's defaults are, and letting go soon if it freezes.
pub fn as_worker<T>(
    db: &mut Connection,
    server: &str,
    work: impl FnOnce(&mut Connection, Timestamp) -> Result<T>,
) -> Result<T> {
    db.transaction(|db| {
        if db.engine() == Engine::Postgres {
            db.batch(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp;
                 SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL statement_timeout = 0;
                 SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
                 SET LOCAL jit = off",
            )?;
        }
        locked(db, server, work)
    })
}

/// Wakes the server's workers, once the open transaction commits. On SQLite they notice every commit.
pub fn ring(db: &mut Connection, server: &str) -> Result<()> {
    match db.engine() {
        Engine::Postgres => db.execute("SELECT pg_notify($1, $2)", params![CHANNEL, server]).map(drop),
        Engine::Sqlite => Ok(()),
    }
}

pub fn is_installed(db: &mut Connection) -> Result<bool> {
    FORMAT.open(db)
}

/// Creates the queue, unless it is there. On PostgreSQL that includes `rowtide.enqueue(…)`.
pub fn install(db: &mut Connection) -> Result<()> {
    if is_installed(db)? {
        return Ok(());
    }
    db.transaction(|db| {
        servers::install(db)?;
        require_administrator(db)?;
        FORMAT.install(db)
    })
}

/// Removes the queue and every task. Receipts on linked servers stay.
pub fn uninstall(db: &mut Connection) -> Result<()> {
    FORMAT.uninstall(db, |db| {
        require_administrator(db)?;
        db.batch(
            "DROP VIEW rowtide.tasks; DROP VIEW rowtide.task_counts; DROP TABLE rowtide.live_tasks;
             DROP TABLE rowtide.finished_tasks; DROP TABLE rowtide.task_tallies;
             DROP TABLE rowtide.task_turns; DROP TABLE rowtide.workers",
        )?;
        match db.engine() {
            Engine::Postgres => db.batch(&format!("DROP FUNCTION {}", FUNCTIONS.join(", "))),
            Engine::Sqlite => Ok(()),
        }
    })
}

fn create(db: &mut Connection) -> Result<()> {
    let engine = db.engine();
    let types = [
        (
            "{generated id}",
            engine.pick(
                "bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
                "integer PRIMARY KEY AUTOINCREMENT",
            ),
        ),
        ("{given id}", engine.pick("bigint PRIMARY KEY", "integer PRIMARY KEY")),
        ("{random}", engine.pick("uuid_hash_extended(gen_random_uuid(), 0)", "random()")),
        ("{bytewise}", engine.pick("COLLATE \"C\"", "")),
        ("{time}", engine.pick("timestamptz", "text")),
    ];
    let settings = [
        ("{channel}", CHANNEL),
        ("{max attempts}", &NewTask::MAX_ATTEMPTS.to_string()),
        ("{timeout}", &NewTask::TIMEOUT.as_millis().to_string()),
        ("{retry delay}", &NewTask::RETRY_DELAY.as_millis().to_string()),
        ("{duration}", &MAX_DURATION.as_millis().to_string()),
        ("{argument bytes}", &MAX_ARGUMENT_BYTES.to_string()),
        ("{name bytes}", &MAX_NAME_BYTES.to_string()),
    ];
    db.batch(&fill(fill(sql(db, include_str!("tables.sql")), &types), &settings))?;
    if engine == Engine::Sqlite {
        return db.batch(include_str!("sqlite_tallies.sql"));
    }
    db.batch(&fill(sql(db, include_str!("functions.sql")), &settings))?;
    TABLES.into_iter().try_for_each(|(table, readers)| share_table(db, table, readers))?;
    FUNCTIONS.into_iter().try_for_each(|function| share_function(db, function, Readers::Nobody))
}
