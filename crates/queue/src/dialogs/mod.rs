//! Dialogs: ordered messages between two services of one database, sent and received inside the
//! caller's own transaction. They are what T-SQL's Service Broker statements work on.
//!
//! A message is addressed to a service by name. So one for a service that does not exist yet just
//! waits, and no job has to move it later.

mod conversation;
mod objects;
mod operations;
mod receive;

use rowtide_db::state::{Format, Readers, require_administrator, share_table};
use rowtide_db::{Connection, Result};

pub use self::conversation::{
    Endpoint, NewDialog, all_endpoints, begin, end, find, new_id, refuse, send, tell_itself,
};
pub use self::objects::{Activation, Catalog, Definition, FIRST_OBJECT_ID, Object, Queue, Usage};
pub use self::receive::{
    Message, Scope, count_rollback, forget_rollbacks, has_waiting, peek, receive, waiting_for,
};

/// Woken after a transaction that may have made a message available.
pub const CHANNEL: &str = "rowtide_dialogs";

const FORMAT: Format = Format { part: "dialogs", migrations: &[create] };
const TABLES: [(&str, Readers); 4] = [
    ("rowtide.dialog_queues", Readers::Everyone),
    ("rowtide.dialog_objects", Readers::Everyone),
    ("rowtide.dialog_endpoints", Readers::Nobody),
    ("rowtide.dialog_messages", Readers::Nobody),
];

fn create(db: &mut Connection) -> Result<()> {
    let engine = db.engine();
    let tables = rowtide_db::Sql::Literal(include_str!("tables.sql")).text(engine);
    let serial =
        engine.pick("bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT");
    db.batch(&tables.replace("{serial key}", serial).replace("{bytes}", engine.pick("bytea", "blob")))?;
    TABLES.iter().try_for_each(|(table, readers)| share_table(db, table, *readers))?;
    operations::install(db)
}

/// Makes the tables if they are missing, and fails unless the caller may define queues and services.
/// Definitions take turns from here until the transaction ends.
pub fn install(db: &mut Connection) -> Result<()> {
    FORMAT.install(db)?;
    require_administrator(db)
}

pub fn is_installed(db: &mut Connection) -> Result<bool> {
    FORMAT.open(db)
}

pub fn uninstall(db: &mut Connection) -> Result<()> {
    FORMAT.uninstall(db, |db| {
        require_administrator(db)?;
        operations::uninstall(db)?;
        db.batch(
            "DROP TABLE rowtide.dialog_messages; DROP TABLE rowtide.dialog_endpoints;
             DROP TABLE rowtide.dialog_objects; DROP TABLE rowtide.dialog_queues",
        )
    })
}
