//! System procedures, views and functions, and what capture and tracking do around our statements.

use rowtide_db::Connection;
use rowtide_model::tsql::SqlValue;

use crate::Session;
use crate::error::{Error, Result};
use crate::extension::{Procedure, Relation, ScalarFunction, SchemaChange};
use crate::syntax::{AlterDatabase, ObjectName};

/// Whether [`function`] knows a name that has no schema, or the schema `sys`. It includes `@@names`.
pub fn is_function(_name: &ObjectName) -> bool {
    false
}

/// `constants` has the value of each argument that is a literal.
pub fn function(
    _: &mut Session,
    _name: &ObjectName,
    _constants: &[Option<SqlValue>],
) -> Result<Option<ScalarFunction>> {
    Ok(None)
}

/// A view, a change table or a table function. It is asked before the user's own objects.
pub fn relation(_: &mut Session, _name: &ObjectName) -> Result<Option<Relation>> {
    Ok(None)
}

/// `CHANGETABLE(CHANGES table, version)` or, with `key`, `CHANGETABLE(VERSION table, (key), (values))`.
/// The relation's parameters are the version, or the key's values in the order of `key`.
pub fn change_table(_: &mut Session, _table: &ObjectName, _key: Option<&[String]>) -> Result<Relation> {
    Err(Error::unsupported("CHANGETABLE"))
}

pub fn procedure(_name: &ObjectName) -> Option<Procedure> {
    None
}

pub fn alter_database(_: &mut Session, _statement: &AlterDatabase) -> Result<()> {
    Err(Error::unsupported("ALTER DATABASE"))
}

pub fn track_table(_: &mut Session, _table: &ObjectName, _enable: bool, _track_columns: bool) -> Result<()> {
    Err(Error::unsupported("change tracking"))
}

/// Surrounds a change of the schema, inside its transaction. `apply` makes the change.
pub fn change_schema(
    session: &mut Session,
    _change: &SchemaChange,
    apply: &mut dyn FnMut(&mut Session) -> Result<()>,
) -> Result<()> {
    apply(session)
}

/// Sets, or with `None` clears, the `CHANGE_TRACKING_CONTEXT`, inside the statement's transaction.
pub fn set_tracking_context(_: &mut Connection, _context: Option<&[u8]>) -> Result<()> {
    Err(Error::unsupported("CHANGE_TRACKING_CONTEXT"))
}

/// What one connection remembers between the calls below.
#[derive(Default)]
pub struct TransactionHooks {}

impl TransactionHooks {
    /// A transaction that reads one snapshot has just begun.
    pub fn snapshot_begun(&mut self, _: &mut Connection) -> Result<()> {
        Ok(())
    }

    /// A SQLite transaction has just taken the write lock. This runs for every write, so it must be quick.
    pub fn write_begun(&mut self, _: &mut Connection) -> Result<()> {
        Ok(())
    }

    /// That SQLite transaction is about to commit.
    pub fn committing(&mut self, _: &mut Connection) -> Result<()> {
        Ok(())
    }
}

/// What the system objects keep for one session, such as its application locks.
#[derive(Default)]
pub struct SessionState {}

/// What they keep for all sessions of a server.
#[derive(Default)]
pub struct ServerState {}

/// The session's outermost transaction has ended or, with `is_reset`, the session is reset or closed.
pub fn release(_: &mut Session, _is_reset: bool) {}

/// A database is about to be dropped.
pub fn dropping_database(_: &mut Session, _name: &str) -> Result<()> {
    Ok(())
}
