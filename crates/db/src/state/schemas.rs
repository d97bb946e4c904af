//! Our PostgreSQL schemas, and who owns and may use what is in them. SQLite has neither.
//!
//! The role that installs rowtide owns everything, whoever creates it later. So no job is ever
//! locked out of an object that a superuser made in passing.

use super::binding;
use crate::{Connection, Engine, Error, ErrorKind, Result, params};

const SCHEMAS: [&str; 3] = ["rowtide", "cdc", "sys"];

/// Who may read a table or call a function, besides its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readers {
    Nobody,
    /// Members of `pg_monitor`.
    Monitors,
    Everyone,
}

pub(super) fn create(db: &mut Connection) -> Result<()> {
    if db.engine() == Engine::Sqlite {
        return Ok(());
    }
    for schema in SCHEMAS {
        db.batch(&format!("CREATE SCHEMA {schema}")).map_err(|error| match error.sql_state() {
            Some("42P06") => {
                Error::invalid(format!("rowtide needs the schema name {schema}, which is taken"))
                    .fix(format!("rename that schema: ALTER SCHEMA {schema} RENAME TO …"))
            }
            Some("42501") => error.fix("GRANT CREATE ON DATABASE … TO this role"),
            _ => error,
        })?;
        let granted = "SELECT DISTINCT grantee::regrole::text FROM pg_namespace, aclexplode(nspacl)
                       WHERE nspname = $1 AND grantee NOT IN (nspowner, 0)";
        let others = db.query(granted, params![schema])?;
        grant_only(db, &format!("SCHEMA {schema}"), others, "USAGE", Readers::Everyone)?;
    }
    Ok(())
}

pub(super) fn remove(db: &mut Connection) -> Result<()> {
    match db.engine() {
        Engine::Postgres => db.batch(&format!("DROP SCHEMA {}", SCHEMAS.join(", "))),
        Engine::Sqlite => Ok(()),
    }
}

/// Settles the owner and readers of a new table or view, whatever default privileges gave.
pub fn share_table(db: &mut Connection, sql_name: &str, readers: Readers) -> Result<()> {
    let granted = "SELECT DISTINCT grantee::regrole::text FROM pg_class, aclexplode(relacl)
                   WHERE oid = $1::regclass AND grantee NOT IN (relowner, 0)";
    share(db, "TABLE", sql_name, granted, "SELECT", readers)
}

/// The same for a new function, named with its argument types.
pub fn share_function(db: &mut Connection, signature: &str, callers: Readers) -> Result<()> {
    let granted = "SELECT DISTINCT grantee::regrole::text FROM pg_proc, aclexplode(proacl)
                   WHERE oid = $1::regprocedure AND grantee NOT IN (proowner, 0)";
    share(db, "FUNCTION", signature, granted, "EXECUTE", callers)
}

fn share(
    db: &mut Connection,
    kind: &str,
    name: &str,
    granted: &'static str,
    right: &str,
    to: Readers,
) -> Result<()> {
    if db.engine() == Engine::Sqlite {
        return Ok(());
    }
    let (owner, _) = owner(db)?;
    db.batch(&format!("ALTER {kind} {name} OWNER TO {owner}"))?;
    let others = db.query(granted, params![name])?;
    grant_only(db, &format!("{kind} {name}"), others, right, to)
}

fn grant_only(
    db: &mut Connection,
    object: &str,
    mut others: Vec<String>,
    right: &str,
    to: Readers,
) -> Result<()> {
    others.push("PUBLIC".into());
    let grant = match to {
        Readers::Nobody => String::new(),
        Readers::Monitors => format!("GRANT {right} ON {object} TO pg_monitor"),
        Readers::Everyone => format!("GRANT {right} ON {object} TO PUBLIC"),
    };
    db.batch(&format!("REVOKE ALL ON {object} FROM {}; {grant}", others.join(", ")))
}

/// The owning role as SQL, and whether this session has its rights.
fn owner(db: &mut Connection) -> Result<(String, bool)> {
    db.query_one(
        "SELECT nspowner::regrole::text, pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = 'rowtide'",
        &[],
    )
}

/// Whether this session may change what rowtide has installed, and run its jobs.
pub fn may_administer(db: &mut Connection) -> Result<bool> {
    match db.engine() {
        Engine::Postgres => Ok(owner(db)?.1 && !db.query_one::<bool>("SELECT pg_is_in_recovery()", &[])?),
        Engine::Sqlite => Ok(!db.sqlite().raw().is_readonly("main")?),
    }
}

/// Fails, naming the missing right, unless this session has the rights of rowtide's owner.
pub fn require_administrator(db: &mut Connection) -> Result<()> {
    match db.engine() {
        Engine::Postgres if db.query_one("SELECT pg_is_in_recovery()", &[])? => binding::require_original(db),
        Engine::Postgres => match owner(db)? {
            (_, true) => Ok(()),
            (owner, false) => {
                Err(Error::new(ErrorKind::Denied, format!("rowtide's objects belong to the role {owner}"))
                    .fix(format!("connect as {owner}, or GRANT {owner} TO this role")))
            }
        },
        Engine::Sqlite if may_administer(db)? => Ok(()),
        Engine::Sqlite => Err(Error::new(ErrorKind::Denied, "the SQLite file is read-only")
            .fix("run as a user who may write the file and its folder")),
    }
}
