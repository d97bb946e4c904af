//! Every statement on endpoints and messages, written once for both engines.
//!
//! They run in the caller's transaction, and so on PostgreSQL as the caller's role, which may not
//! touch the tables. There each is installed as a function with its owner's rights. It first checks the
//! caller's privilege on the queue of the service `$1`, and its statement keeps to that service's dialogs.

use rowtide_db::state::{Readers, share_function};
use rowtide_db::{Connection, Engine, FromRow, Result, Sql, Value};

pub struct Operation {
    name: &'static str,
    parameters: &'static str,
    returns: &'static str,
    /// `DELETE` stands for `RECEIVE`.
    privilege: Option<&'static str>,
    sql: &'static str,
}

const fn receiving(
    name: &'static str,
    parameters: &'static str,
    returns: &'static str,
    sql: &'static str,
) -> Operation {
    Operation { name, parameters, returns, privilege: Some("DELETE"), sql }
}

const ENDPOINT_COLUMNS: &str = "e.handle, e.far_handle, e.group_id, e.is_initiator, e.service, e.far_service,
    e.contract, e.sent, e.expires_at, EXISTS (SELECT 1 FROM rowtide.dialog_endpoints f WHERE f.handle = e.far_handle)";
const MESSAGE_COLUMNS: &str = "id, handle, due_at, sequence, message_type, body, sent_at";
const MESSAGE_TYPES: &str = "bigint, text, bigint, bigint, text, bytea, bigint";

/// Nobody can guess a handle.
pub const FIND: Operation = Operation {
    name: "find",
    parameters: "text",
    returns: "text, text, text, boolean, text, text, text, bigint, bigint, boolean",
    privilege: None,
    sql: "SELECT {endpoint} FROM rowtide.dialog_endpoints e WHERE e.handle = $1",
};

pub const OPEN: Operation = receiving(
    "open",
    "text, text, text, text, text, text, bigint",
    "int",
    "INSERT INTO rowtide.dialog_endpoints VALUES ($2, $3, $4, true, $1, $5, $6, 0, $7) RETURNING 1",
);

pub const OPEN_TARGET: Operation = receiving(
    "open_target",
    "text, text, text",
    "int",
    "INSERT INTO rowtide.dialog_endpoints
     SELECT far_handle, handle, $3, false, far_service, service, contract, 0, expires_at
     FROM rowtide.dialog_endpoints WHERE service = $1 AND handle = $2 AND is_initiator AND sent = 1 RETURNING 1",
);

/// The row's lock makes one side's messages get their ids in the order of their numbers.
pub const NUMBER: Operation = receiving(
    "number",
    "text, text",
    "bigint",
    "UPDATE rowtide.dialog_endpoints SET sent = sent + 1 WHERE service = $1 AND handle = $2 RETURNING sent - 1",
);

/// To the far side or, with `$3`, to the sender's own.
pub const DELIVER: Operation = receiving(
    "deliver",
    "text, text, boolean, bigint, bigint, text, bytea, bigint",
    "int",
    "INSERT INTO rowtide.dialog_messages (service, handle, due_at, sequence, message_type, body, sent_at)
     SELECT f.service, f.handle, $4, $5, $6, $7, $8
     FROM rowtide.dialog_endpoints e
     JOIN rowtide.dialog_endpoints f ON f.handle = CASE WHEN $3 THEN e.handle ELSE e.far_handle END
     WHERE e.service = $1 AND e.handle = $2 RETURNING 1",
);

pub const CLOSE: Operation = receiving(
    "close",
    "text, text",
    "int",
    "DELETE FROM rowtide.dialog_endpoints WHERE service = $1 AND handle = $2 RETURNING 1",
);

pub const DISCARD: Operation = receiving(
    "discard",
    "text, text",
    "int",
    "DELETE FROM rowtide.dialog_messages WHERE service = $1 AND handle = $2 RETURNING 1",
);

pub const OLDEST: Operation = receiving(
    "oldest",
    "text, bigint",
    "bigint",
    "SELECT id FROM rowtide.dialog_messages WHERE service = $1 AND due_at <= $2 ORDER BY due_at, id LIMIT 1",
);

/// Locks the group of the oldest message whose group is free. One that was sent while its receiver was
/// ending has no group.
pub const LOCK_NEXT: Operation = receiving(
    "lock_next",
    "text, bigint",
    "text, text",
    "SELECT handle, group_id FROM (
         SELECT handle, (SELECT group_id FROM rowtide.dialog_endpoints e WHERE e.handle = m.handle) AS group_id
         FROM rowtide.dialog_messages m WHERE service = $1 AND due_at <= $2 ORDER BY due_at, id {fence}) AS waiting
     WHERE {group is ours} LIMIT 1",
);

/// Locks a group that has messages, and lists its dialogs that do.
pub const LOCK_GROUP: Operation = receiving(
    "lock_group",
    "text, text, bigint",
    "text",
    "SELECT handle FROM (
         SELECT handle, group_id,
                (SELECT id FROM rowtide.dialog_messages m
                 WHERE m.service = $1 AND m.handle = e.handle AND due_at <= $3 ORDER BY due_at, id LIMIT 1) AS oldest
         FROM rowtide.dialog_endpoints e WHERE service = $1 AND group_id = $2 {fence}) AS dialogs
     WHERE CASE WHEN oldest IS NOT NULL THEN {group is ours} END ORDER BY oldest",
);

pub const TAKE: Operation = receiving(
    "take",
    "text, text, bigint, bigint",
    MESSAGE_TYPES,
    "DELETE FROM rowtide.dialog_messages WHERE id {in}(
         SELECT id FROM rowtide.dialog_messages WHERE service = $1 AND handle = $2 AND due_at <= $3
         ORDER BY due_at, id LIMIT $4 + 0){end in}
     RETURNING {message}",
);

pub const PEEK: Operation = Operation {
    name: "peek",
    parameters: "text, bigint",
    returns: MESSAGE_TYPES,
    privilege: Some("SELECT"),
    sql: "SELECT {message} FROM rowtide.dialog_messages WHERE service = $1 AND due_at <= $2 ORDER BY due_at, id",
};

pub const COUNT_ROLLBACK: Operation = receiving(
    "count_rollback",
    "text, bigint",
    "boolean",
    "UPDATE rowtide.dialog_queues
     SET rollbacks = rollbacks + 1,
         disabled_at = coalesce(disabled_at, CASE WHEN handles_poison AND rollbacks + 1 >= 5 THEN $2 END)
     WHERE id IN (SELECT queue FROM rowtide.dialog_objects WHERE name = $1) RETURNING disabled_at IS NOT NULL",
);

pub const FORGET_ROLLBACKS: Operation = receiving(
    "forget_rollbacks",
    "text",
    "int",
    "UPDATE rowtide.dialog_queues SET rollbacks = 0
     WHERE id IN (SELECT queue FROM rowtide.dialog_objects WHERE name = $1) RETURNING 1",
);

const ALL: [Operation; 14] = [
    FIND,
    OPEN,
    OPEN_TARGET,
    NUMBER,
    DELIVER,
    CLOSE,
    DISCARD,
    OLDEST,
    LOCK_NEXT,
    LOCK_GROUP,
    TAKE,
    PEEK,
    COUNT_ROLLBACK,
    FORGET_ROLLBACKS,
];

/// A statement with its holes filled for this engine.
pub fn fill(engine: Engine, template: &'static str) -> String {
    let try_lock = "pg_try_advisory_xact_lock(hashtextextended(coalesce(group_id, handle), 0))";
    Sql::Literal(template)
        .text(engine)
        .replace("{endpoint}", &Sql::Literal(ENDPOINT_COLUMNS).text(engine))
        .replace("{message}", MESSAGE_COLUMNS)
        // Groups are tried in order, and no further than the first that is free.
        .replace("{fence}", engine.pick("OFFSET 0", ""))
        .replace("{group is ours}", engine.pick(try_lock, "true"))
        .replace("{in}", engine.pick("= ANY (ARRAY", "IN "))
        .replace("{end in}", engine.pick(")", ""))
}

impl Operation {
    pub fn run<T: FromRow>(&self, db: &mut Connection, arguments: &[Value]) -> Result<Vec<T>> {
        let sql = match db.engine() {
            Engine::Sqlite => fill(Engine::Sqlite, self.sql),
            Engine::Postgres => {
                let places: Vec<_> = (1..=arguments.len()).map(|place| format!("${place}")).collect();
                format!("SELECT * FROM rowtide.dialog_{}({})", self.name, places.join(", "))
            }
        };
        db.query(&sql, arguments)
    }

    /// Returns whether it changed a row.
    pub fn change(&self, db: &mut Connection, arguments: &[Value]) -> Result<bool> {
        Ok(!self.run::<i32>(db, arguments)?.is_empty())
    }

    fn signature(&self) -> String {
        format!("rowtide.dialog_{}({})", self.name, self.parameters)
    }

    fn definition(&self) -> String {
        let column = |(place, sql_type)| format!("column{place} {sql_type}");
        let columns = self.returns.split(", ").enumerate().map(column).collect::<Vec<_>>().join(", ");
        let check = self.privilege.map_or(String::new(), |privilege| {
            let right = if privilege == "DELETE" { "RECEIVE" } else { privilege };
            format!(
                "IF NOT EXISTS (SELECT FROM rowtide.dialog_objects s JOIN rowtide.dialog_queues q ON q.id = s.queue
                                WHERE s.name = $1
                                  AND has_table_privilege(session_user, to_regclass(q.relation), '{privilege}')) THEN
                     RAISE insufficient_privilege
                         USING MESSAGE = format('The {right} permission was denied on the queue of the service %L.', $1);
                 END IF;"
            )
        });
        // A queue's statistics are always out of date, and only its indexes serve.
        format!(
            "CREATE FUNCTION {} RETURNS TABLE ({columns}) LANGUAGE plpgsql SECURITY DEFINER
             SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
             SET enable_sort = off SET jit = off
             AS $$ BEGIN {check} RETURN QUERY {}; END $$",
            self.signature(),
            fill(Engine::Postgres, self.sql)
        )
    }
}

pub fn install(db: &mut Connection) -> Result<()> {
    if db.engine() == Engine::Sqlite {
        return Ok(());
    }
    for operation in ALL {
        db.batch(&operation.definition())?;
        share_function(db, &operation.signature(), Readers::Everyone)?;
    }
    Ok(())
}

pub fn uninstall(db: &mut Connection) -> Result<()> {
    match db.engine() {
        Engine::Postgres => db.batch(&format!("DROP FUNCTION {}", ALL.map(|own| own.signature()).join(", "))),
        Engine::Sqlite => Ok(()),
    }
}
