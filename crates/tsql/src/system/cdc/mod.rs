//! Change Data Capture, as SQL Server presents it.

pub(super) mod changes;
pub(super) mod enable;
pub(super) mod functions;
pub(super) mod help;
pub(super) mod jobs;
pub(super) mod metadata;
pub(super) mod wrappers;

use std::sync::Arc;

use rowtide_capture::{self as capture, CapturedColumn, Instance, OnTruncate};
use rowtide_db::{Connection, Engine, ErrorKind, quote};

use crate::backend::Native;
use crate::catalog::{self, Column, Entry, Generated, Table};
use crate::error::{Error, Result};
use crate::syntax::ObjectName;
use crate::{Session, security};

/// What `OBJECT_ID` gives for the things of an instance. No object of the user's has a negative id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    ChangeTable,
    AllChanges,
    NetChanges,
}

impl Part {
    pub const ALL: [Part; 3] = [Part::ChangeTable, Part::AllChanges, Part::NetChanges];

    /// What comes before and after the instance's name in the part's.
    fn affixes(self) -> (&'static str, &'static str) {
        [("", "_CT"), ("fn_cdc_get_all_changes_", ""), ("fn_cdc_get_net_changes_", "")][self as usize]
    }

    pub fn name(self, instance: &Instance) -> String {
        let (prefix, suffix) = self.affixes();
        format!("{prefix}{}{suffix}", instance.name)
    }

    pub fn id(self, instance: &Instance) -> i32 {
        -1000 - 3 * instance.id - self as i32
    }

    pub fn exists(self, instance: &Instance) -> bool {
        self != Part::NetChanges || instance.supports_net_changes()
    }
}

pub(super) fn is_enabled(session: &mut Session) -> Result<bool> {
    session.look_up(|db| Ok(capture::is_installed(db)?))
}

/// The same, for a reader. A script that runs in this process must not outrun the job that starts with
/// it, and miss what other programs have written. So its first read makes the change tables current.
pub(super) fn is_ready(session: &mut Session) -> Result<bool> {
    if !is_enabled(session)? {
        return Ok(false);
    }
    let is_first = session.is_trusted && !session.system.caught_up.contains(&session.database);
    if is_first && session.link()?.native == Native::None {
        session.system.caught_up.push(session.database.clone());
        session.stoppable("a scan", |db, stop| {
            // The script may be the very thing that repairs capture.
            if capture::is_logging(db)?
                && let Err(error) = capture::jobs::catch_up(db, stop)
            {
                tracing::warn!("the change tables of {} may be behind: {error}", db.location());
            }
            Ok(())
        })?;
    }
    Ok(true)
}

fn require_enabled(session: &mut Session, number: i32) -> Result<()> {
    if is_enabled(session)? {
        return Ok(());
    }
    let message = format!("The database '{}' is not enabled for Change Data Capture.", session.database);
    Err(Error::new(number, message + " Check the database context, or run sys.sp_cdc_enable_db."))
}

/// Fails unless capture is enabled, and the caller may change it.
fn require_control(session: &mut Session) -> Result<()> {
    require_enabled(session, 22901)?;
    if !security::is_owner(session)? && session.engine() == Engine::Sqlite {
        return Err(not_authorized("Only members of db_owner may do this."));
    }
    let administer =
        |db: &mut Connection| rowtide_db::state::require_administrator(db).map_err(failure(22904));
    session.look_up(administer)
}

fn not_authorized(cause: impl std::fmt::Display) -> Error {
    Error::new(22904, format!("The caller is not authorized to initiate the requested action. {cause}"))
}

/// Gives a failure of capture's the number that SQL Server wraps its own in.
fn failure(number: i32) -> impl Fn(rowtide_db::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Denied => not_authorized(error),
        ErrorKind::Unreachable => error.into(),
        _ => Error::new(number, error.to_string()),
    }
}

/// Whether it keeps SQL Server's rules, as one that `sp_cdc_enable_table` made does.
pub(super) fn is_strict(instance: &Instance) -> bool {
    instance.on_truncate == OnTruncate::Refuse && !instance.follows_columns
}

pub(super) fn is_source(instance: &Instance, entry: &Entry) -> bool {
    match instance.source_id {
        Some(id) => id as i32 == entry.id,
        None => {
            instance.source.schema == entry.native.schema
                && instance.source.table.eq_ignore_ascii_case(&entry.native.table)
        }
    }
}

pub(super) fn instances_of(db: &mut Connection, entry: &Entry) -> Result<Vec<Instance>> {
    Ok(capture::instances(db)?.into_iter().filter(|instance| is_source(instance, entry)).collect())
}

/// An instance, with its source as T-SQL knows it, unless that has been dropped.
#[derive(Clone)]
pub(super) struct Captured {
    pub instance: Instance,
    pub source: Option<Entry>,
}

/// Every instance, oldest first.
pub(super) fn all(session: &mut Session) -> Result<Vec<Captured>> {
    let instances = session.read(|db| Ok(capture::instances(db)?))?;
    let entries =
        if instances.is_empty() { Vec::new() } else { session.look_up(|db| catalog::list(db, None))? };
    Ok(instances.into_iter().map(|instance| Captured::new(instance, &entries)).collect())
}

/// Those whose changes the caller may read.
fn readable(session: &mut Session) -> Result<Vec<Captured>> {
    let mut readable = Vec::new();
    for captured in all(session)? {
        readable.extend(captured.may_be_read(session)?.then_some(captured));
    }
    Ok(readable)
}

fn named(session: &mut Session, name: &str) -> Result<Option<Captured>> {
    session.look_up(|db| {
        let Some(instance) = capture::instance_named(db, name)? else { return Ok(None) };
        let entries = catalog::list(db, Some(&instance.source.table))?;
        Ok(Some(Captured::new(instance, &entries)))
    })
}

fn readable_named(session: &mut Session, name: Option<&str>) -> Result<Option<Captured>> {
    match named(session, name.unwrap_or_default())? {
        Some(captured) if captured.may_be_read(session)? => Ok(Some(captured)),
        _ => Ok(None),
    }
}

impl Captured {
    fn new(instance: Instance, entries: &[Entry]) -> Captured {
        Captured { source: entries.iter().find(|entry| is_source(&instance, entry)).cloned(), instance }
    }

    /// The schema and name of the source, as they last were.
    fn source_name(&self) -> (&str, &str) {
        match (&self.source, &*self.instance.source.schema) {
            (Some(entry), _) => (&entry.schema, &entry.name),
            (None, "public" | "main") => ("dbo", &self.instance.source.table),
            (None, schema) => (schema, &self.instance.source.table),
        }
    }

    fn source_table(&self, session: &mut Session) -> Result<Option<Arc<Table>>> {
        self.source.as_ref().map_or(Ok(None), |entry| session.table(&ObjectName::of(entry)))
    }

    /// The caller needs SELECT on every captured column, and the gating role.
    pub fn may_be_read(&self, session: &mut Session) -> Result<bool> {
        if session.engine() == Engine::Postgres {
            return session.look_up(|db| Ok(capture::read::may_read(db, &self.instance)?));
        }
        let columns =
            self.instance.columns.iter().map(|column| column.source_name.as_ref().unwrap_or(&column.name));
        let columns: Vec<_> = columns.cloned().collect();
        security::may_read_changes(session, self.source.as_ref(), &columns, self.instance.role.as_deref())
    }

    /// The captured columns, with the types that they have in the source.
    pub fn columns(&self, session: &mut Session) -> Result<Vec<Column>> {
        let (engine, source) = (session.engine(), self.source_table(session)?);
        Ok(self.instance.columns.iter().map(|column| typed(engine, column, source.as_deref())).collect())
    }

    /// The key's index as T-SQL names it.
    fn index_name(&self, session: &mut Session) -> Result<Option<String>> {
        let indexes = self.source_table(session)?.map(|table| super::catalog::indexes::unique(&table));
        let own = indexes
            .into_iter()
            .flatten()
            .find(|index| index.native.is_some() && index.native == self.instance.index);
        Ok(own.map(|index| index.name).or_else(|| self.instance.index.clone()))
    }
}

fn typed(engine: Engine, captured: &CapturedColumn, source: Option<&Table>) -> Column {
    // PostgreSQL keeps as text a column whose stored values did not fit its new type.
    let is_only_text = captured.storage_type == "text" && !captured.portable_type.starts_with("text");
    let type_or_text = |name: &String| if is_only_text { "text".into() } else { name.clone() };
    let portable_type = type_or_text(&captured.portable_type);
    let native = rowtide_db::catalog::Column {
        id: captured.source_id,
        name: captured.source_name.clone().unwrap_or_default(),
        declared_type: type_or_text(&captured.declared_type),
        kind: rowtide_db::catalog::column_type(engine, &portable_type),
        portable_type,
        is_nullable: true,
        is_generated: false,
        default: None,
    };
    let column = Column::of(engine, &native, source.and_then(|table| table.definition.as_ref()));
    let (name, sql) = (captured.name.clone(), quote(&captured.name));
    Column { name, sql, generated: Generated::Nothing, default: None, ..column }
}

/// The names in a list such as `a, [b c]`. `None` if a quote is not closed, or a name is empty.
fn name_list(list: &str) -> Option<Vec<String>> {
    // SQLite's rules are T-SQL's here: brackets, and no folding of case.
    rowtide_db::catalog::parse_identifiers(Engine::Sqlite, list).ok()
}
