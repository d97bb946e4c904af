//! What capture and tracking need around a session's connections, transactions and DDL.

use std::sync::Arc;

use rowtide_capture::{self as capture, Instance, OnTruncate};
use rowtide_db::{Connection, Engine, ErrorKind};
use rowtide_model::tsql::Isolation;
use rowtide_tracking::{self as tracking, Reader, TrackedTable};

use super::{cdc, locks};
use crate::catalog::{self, Table};
use crate::error::{Error, Result};
use crate::extension::SchemaChange;
use crate::syntax::{Alteration, SchemaStatement, same_name};
use crate::{Session, security};

/// Gives a new SQLite connection the functions that queries of change data call.
pub fn start(db: &mut Connection) -> Result<()> {
    capture::read::prepare_connection(db)?;
    cdc::functions::register(db)
}

/// What one connection remembers between the calls below.
#[derive(Default)]
pub struct TransactionHooks {
    /// Of a SQLite file, as of a committed schema.
    installed: Option<Installed>,
    /// The tracking version of a SQLite file when the open transaction took the write lock.
    version_at_begin: Option<i64>,
    reader: Reader,
    pins_snapshot: bool,
}

#[derive(Clone, Copy)]
struct Installed {
    schema_version: i64,
    has_capture: bool,
    has_tracking: bool,
}

impl TransactionHooks {
    /// A transaction that reads one snapshot is about to begin. It is the last moment to ask PostgreSQL anything.
    pub fn snapshot_due(&mut self, db: &mut Connection, level: Isolation) -> Result<()> {
        // A serializable transaction cannot take over another's snapshot.
        self.pins_snapshot = db.engine() == Engine::Postgres
            && level != Isolation::Serializable
            && tracking::settings(db)?.is_some();
        Ok(())
    }

    /// That transaction has just begun.
    pub fn snapshot_begun(&mut self, db: &mut Connection) -> Result<()> {
        match self.pins_snapshot.then(|| self.reader.pin(db)) {
            // A restored copy has no versions, but its tables can be read.
            Some(Err(error)) if error.kind() != ErrorKind::Passive => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A SQLite transaction has just taken the write lock. This runs for every write, so it must be quick.
    pub fn write_begun(&mut self, db: &mut Connection) -> Result<()> {
        let installed = self.installed(db)?;
        self.installed = Some(installed);
        self.version_at_begin = if installed.has_tracking { stored_version(db)? } else { None };
        Ok(())
    }

    /// That SQLite transaction is about to commit.
    pub fn committing(&mut self, db: &mut Connection) -> Result<()> {
        self.merge_versions(db)?;
        if self.installed(db)?.has_capture { Ok(capture::sqlite::mark_commit(db)?) } else { Ok(()) }
    }

    /// Gives what that transaction has changed so far one version, and returns the last committed one.
    pub(super) fn merge_versions(&self, db: &mut Connection) -> Result<Option<i64>> {
        if let Some(at_begin) = self.version_at_begin
            && stored_version(db)? > Some(at_begin + 1)
        {
            tracking::merge_versions(db, at_begin)?;
        }
        Ok(self.version_at_begin)
    }

    fn installed(&self, db: &mut Connection) -> Result<Installed> {
        let mut pragma = db.sqlite().raw().prepare_cached("PRAGMA schema_version")?;
        let schema_version = pragma.query_row([], |row| row.get(0))?;
        drop(pragma);
        if let Some(known) = self.installed.filter(|known| known.schema_version == schema_version) {
            return Ok(known);
        }
        let (has_capture, has_tracking) = (capture::is_installed(db)?, tracking::settings(db)?.is_some());
        Ok(Installed { schema_version, has_capture, has_tracking })
    }
}

fn stored_version(db: &mut Connection) -> Result<Option<i64>> {
    Ok(db.query_one(&format!("SELECT {}", tracking::sql::current_version(Engine::Sqlite)), &[])?)
}

/// Surrounds a change of the schema, inside its transaction. `apply` makes the change.
pub fn change_schema(
    session: &mut Session,
    change: &SchemaChange,
    apply: &mut dyn FnMut(&mut Session) -> Result<()>,
) -> Result<()> {
    let Some(table) = change.table else { return apply(session) };
    let instances = session.write(|db| cdc::instances_of(db, &table.entry))?;
    let tracked = session.write(|db| Ok(tracking::find(db, &table.entry.native)?))?;
    refuse_loss_of_key(change.statement, table, &instances, tracked.is_some())?;
    match change.statement {
        SchemaStatement::Truncate(_) => return truncate(session, table, &instances, tracked, apply),
        SchemaStatement::AlterTable(_, Alteration::Rename { .. })
            if !instances.is_empty() || tracked.is_some() =>
        {
            return Err(Error::unsupported("sp_rename on a table that is captured or tracked"));
        }
        SchemaStatement::Drop { .. } => drop_instances(session, table, instances)?,
        SchemaStatement::AlterTable(_, Alteration::DropColumns { names, .. }) => {
            security::forget_columns(session, table, names)?;
        }
        _ => {}
    }
    if tracked.is_some() {
        session.write(|db| Ok(tracking::refresh(db)?))?;
    }
    with_history(session, table, change.text, apply)?;
    tracked.map_or(Ok(()), |tracked| session.write(|db| Ok(tracking::follow_own_ddl(db, &tracked)?)))
}

/// Has capture follow the change with no gap, and keep its T-SQL text.
fn with_history(
    session: &mut Session,
    table: &Table,
    text: &str,
    apply: &mut dyn FnMut(&mut Session) -> Result<()>,
) -> Result<()> {
    if session.engine() == Engine::Postgres {
        session.write(|db| Ok(capture::name_ddl(db, text)?))?;
        apply(session)?;
        return session.write(|db| Ok(capture::name_ddl(db, "")?));
    }
    let alteration = session.write(|db| Ok(capture::sqlite::Alteration::begin(db, &table.entry.native)?))?;
    apply(session)?;
    session.write(|db| Ok(alteration.finish(db, text)?))
}

fn truncate(
    session: &mut Session,
    table: &Table,
    instances: &[Instance],
    tracked: Option<TrackedTable>,
    apply: &mut dyn FnMut(&mut Session) -> Result<()>,
) -> Result<()> {
    if instances.iter().any(|instance| instance.on_truncate == OnTruncate::Refuse) {
        let name = &table.entry.name;
        let message =
            format!("Cannot truncate table '{name}' because it is enabled for Change Data Capture.");
        return Err(Error::new(4711, message));
    }
    apply(session)?;
    // PostgreSQL's trigger sees to this.
    match tracked.filter(|_| session.engine() == Engine::Sqlite) {
        Some(tracked) => session.write(|db| Ok(tracking::start_afresh(db, &tracked, "it was truncated")?)),
        None => Ok(()),
    }
}

fn refuse_loss_of_key(
    statement: &SchemaStatement,
    table: &Table,
    instances: &[Instance],
    is_tracked: bool,
) -> Result<()> {
    let (names, number) = match statement {
        SchemaStatement::AlterTable(_, Alteration::DropConstraints { names, .. }) => (&names[..], 22979),
        SchemaStatement::DropIndex { name, .. } => (std::slice::from_ref(name), 22983),
        _ => return Ok(()),
    };
    for index in super::catalog::indexes::unique(table) {
        if !names.iter().any(|name| same_name(name, &index.name)) {
            continue;
        }
        let (name, table) = (&index.name, &table.entry.name);
        if instances.iter().any(|instance| cdc::is_strict(instance) && instance.index == index.native) {
            let message = format!("The index '{name}' on table '{table}' is used by Change Data Capture.");
            return Err(Error::new(number, message + " Disable its capture instances first."));
        }
        if is_tracked && index.is_primary {
            let message =
                format!("The primary key '{name}' cannot be dropped, because table '{table}' is tracked.");
            return Err(Error::new(3735, message + " Disable change tracking first."));
        }
    }
    Ok(())
}

/// A captured table that has been dropped, unless its transaction is rolled back.
pub(super) struct Dropped {
    database: Arc<str>,
    id: i32,
    instances: Vec<Instance>,
}

/// As in SQL Server, the instances go with their table. Those of `rowtide enable` wait for an heir.
fn drop_instances(session: &mut Session, table: &Table, mut instances: Vec<Instance>) -> Result<()> {
    instances.retain(cdc::is_strict);
    match session.engine() {
        _ if instances.is_empty() => {}
        Engine::Sqlite => session.write(|db| Ok(capture::disable_instances(db, &instances)?))?,
        // No rollback would bring back a slot.
        Engine::Postgres => {
            session.system.dropped.push(Dropped {
                database: table.database.clone(),
                id: table.entry.id,
                instances,
            });
        }
    }
    Ok(())
}

/// The session's outermost transaction has ended or, with `is_reset`, the session is reset or closed.
pub fn release(session: &mut Session, is_reset: bool) {
    locks::release(session, is_reset);
    for Dropped { database, id, instances } in std::mem::take(&mut session.system.dropped) {
        let disable = |db: &mut Connection| match catalog::list(db, None)?.iter().any(|entry| entry.id == id)
        {
            true => Ok(()),
            false => Ok(capture::disable_instances(db, &instances)?),
        };
        if let Err(error) = session.switched(&database, |session| session.alone("DROP TABLE", disable)) {
            tracing::warn!("the instances of a dropped table remain: {}", error.sql.message);
        }
        session.server.raise_catalog_version();
    }
}
