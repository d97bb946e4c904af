//! The objects of the session's database that the caller may know of.

use std::sync::Arc;

use rowtide_db::Engine;
use rowtide_model::tsql::bracketed;

use crate::bind::Binder;
use crate::catalog::definition::{Rule, TableDefinition};
use crate::catalog::{self, Column, Entry, Object, Table};
use crate::error::{Ends, Result};
use crate::plan::Plan;
use crate::syntax::{self, ModuleBody, ObjectKind, ObjectName, StatementKind, same_name};
use crate::system::cdc::{self, Captured, Part};
use crate::system::declare::computed_columns;
use crate::{Session, security};

/// The schemas that are not the user's, with SQL Server's ids. `cdc` is there once capture is enabled.
const SYSTEM_SCHEMAS: [(i32, &str); 3] = [(3, "INFORMATION_SCHEMA"), (4, "sys"), (5, "cdc")];

/// `sys.objects.type`, and its description.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind(pub &'static str, pub &'static str);

pub const TABLE: Kind = Kind("U", "USER_TABLE");
pub const VIEW: Kind = Kind("V", "VIEW");
pub const QUEUE: Kind = Kind("SQ", "SERVICE_QUEUE");
pub const PROCEDURE: Kind = Kind("P", "SQL_STORED_PROCEDURE");
pub const SCALAR_FUNCTION: Kind = Kind("FN", "SQL_SCALAR_FUNCTION");
pub const INLINE_FUNCTION: Kind = Kind("IF", "SQL_INLINE_TABLE_VALUED_FUNCTION");
pub const TABLE_FUNCTION: Kind = Kind("TF", "SQL_TABLE_VALUED_FUNCTION");
pub const PRIMARY_KEY: Kind = Kind("PK", "PRIMARY_KEY_CONSTRAINT");
pub const UNIQUE: Kind = Kind("UQ", "UNIQUE_CONSTRAINT");

#[derive(Clone)]
pub struct Listed {
    pub id: i32,
    pub schema: String,
    pub name: String,
    pub kind: Kind,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    User(Entry),
    /// Of the table with this id.
    Constraint(i32),
    Instance(Arc<Captured>, Part),
    /// One of capture's tables, with its columns.
    Metadata(&'static str),
}

pub fn schemas(session: &mut Session) -> Result<Vec<(i32, String)>> {
    let (mut schemas, has_capture) = (session.look_up(catalog::schemas)?, cdc::is_enabled(session)?);
    let system = SYSTEM_SCHEMAS.iter().filter(|(_, name)| has_capture || *name != "cdc");
    schemas.extend(system.map(|(id, name)| (*id, (*name).into())));
    Ok(schemas)
}

pub fn all(session: &mut Session) -> Result<Vec<Listed>> {
    let entries = session.look_up(|db| catalog::list(db, None))?;
    Ok(sorted([of_user(session, entries)?, of_capture(session)?].concat()))
}

fn sorted(mut objects: Vec<Listed>) -> Vec<Listed> {
    objects.sort_by_cached_key(|object| (object.schema.to_lowercase(), object.name.to_lowercase()));
    objects
}

/// The tables and views whose schema and name pass these tests. JDBC asks so for each table in turn.
pub fn tables_and_views(
    session: &mut Session,
    takes_schema: impl Fn(&str) -> bool,
    takes_name: impl Fn(&str) -> bool,
) -> Result<Vec<Listed>> {
    let mut entries = session.look_up(|db| catalog::list(db, None))?;
    entries.retain(|entry| takes_name(&entry.name) && takes_schema(&entry.schema));
    let mut objects = of_user(session, entries)?;
    if takes_schema("cdc") {
        objects.extend(of_capture(session)?.into_iter().filter(|object| takes_name(&object.name)));
    }
    objects.retain(|object| matches!(object.kind, TABLE | VIEW));
    Ok(sorted(objects))
}

/// The object that `name` means in the session's database.
pub fn find(session: &mut Session, name: &ObjectName) -> Result<Option<Listed>> {
    if name.is_temporary() {
        let entry = session.temporary(&name.name)?.map(|table| table.entry.clone());
        return Ok(entry.map(|entry| Listed::new(entry.id, &entry, TABLE, Origin::User(entry.clone()))));
    }
    let schema = name.schema_or_dbo();
    let candidates = match session.look_up(|db| catalog::find(db, schema, &name.name))? {
        Some(entry) => return Ok(of_user(session, vec![entry])?.into_iter().next()),
        None if name.is_in("cdc") => of_capture(session)?,
        None => all(session)?,
    };
    Ok(candidates
        .into_iter()
        .find(|object| same_name(&object.schema, schema) && same_name(&object.name, &name.name)))
}

pub fn constraint_id(table: &Entry, name: &str) -> i32 {
    -catalog::sqlite::id_of_name(&format!("{}.{name}", table.id))
}

/// Each entry is followed by the constraints that T-SQL has given it.
fn of_user(session: &mut Session, entries: Vec<Entry>) -> Result<Vec<Listed>> {
    let mut objects = Vec::new();
    for entry in security::visible(session, entries)? {
        objects.push(Listed::new(entry.id, &entry, kind_of(session, &entry), Origin::User(entry.clone())));
        let note = entry.note.as_deref().filter(|_| entry.kind == ObjectKind::Table);
        let definition: TableDefinition =
            note.and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default();
        for constraint in definition.constraints {
            let kind = match constraint.rule {
                Rule::PrimaryKey(_) => PRIMARY_KEY,
                Rule::Unique(_) => UNIQUE,
                Rule::Check(_) => Kind("C", "CHECK_CONSTRAINT"),
                Rule::Default { .. } => Kind("D", "DEFAULT_CONSTRAINT"),
                Rule::ForeignKey(_) => Kind("F", "FOREIGN_KEY_CONSTRAINT"),
            };
            let id = constraint_id(&entry, &constraint.name);
            objects.push(Listed {
                name: constraint.name,
                ..Listed::new(id, &entry, kind, Origin::Constraint(entry.id))
            });
        }
    }
    Ok(objects)
}

fn kind_of(session: &Session, entry: &Entry) -> Kind {
    match entry.kind {
        ObjectKind::Table => TABLE,
        ObjectKind::View if crate::broker::is_queue(entry) => QUEUE,
        ObjectKind::View => VIEW,
        ObjectKind::Procedure => PROCEDURE,
        ObjectKind::Function => {
            match session.module(entry).as_ref().ok().and_then(|program| program.module_body()) {
                Some(ModuleBody::InlineFunction { .. }) => INLINE_FUNCTION,
                Some(ModuleBody::TableFunction { .. }) => TABLE_FUNCTION,
                _ => SCALAR_FUNCTION,
            }
        }
    }
}

fn of_capture(session: &mut Session) -> Result<Vec<Listed>> {
    if !cdc::is_enabled(session)? {
        return Ok(Vec::new());
    }
    let listed = |id, name, kind, origin| Listed { id, schema: "cdc".into(), name, kind, origin };
    let views =
        cdc::metadata::VIEWS.iter().filter_map(|view| Some((view.name.strip_prefix("cdc.")?, view.columns)));
    let tables = views.chain([(cdc::changes::TIME_MAPPING, cdc::changes::TIME_MAPPING_COLUMNS)]).zip(1..);
    let mut objects: Vec<_> = tables
        .map(|((name, columns), id): (_, i32)| listed(-id, name.into(), TABLE, Origin::Metadata(columns)))
        .collect();
    for captured in cdc::all(session)?.into_iter().map(Arc::new) {
        // PostgreSQL's catalog is public.
        if session.engine() == Engine::Sqlite && !captured.may_be_read(session)? {
            continue;
        }
        for part in Part::ALL.into_iter().filter(|part| part.exists(&captured.instance)) {
            let kind = if part == Part::ChangeTable { TABLE } else { INLINE_FUNCTION };
            let origin = Origin::Instance(captured.clone(), part);
            objects.push(listed(part.id(&captured.instance), part.name(&captured.instance), kind, origin));
        }
    }
    Ok(objects)
}

impl Listed {
    fn new(id: i32, entry: &Entry, kind: Kind, origin: Origin) -> Listed {
        Listed { id, schema: entry.schema.clone(), name: entry.name.clone(), kind, origin }
    }

    pub fn entry(&self) -> Option<&Entry> {
        if let Origin::User(entry) = &self.origin { Some(entry) } else { None }
    }

    /// Zero unless it is a constraint.
    pub fn parent_id(&self) -> i32 {
        if let Origin::Constraint(table) = self.origin { table } else { 0 }
    }

    pub fn is_shipped(&self) -> bool {
        matches!(self.origin, Origin::Instance(..) | Origin::Metadata(_))
    }

    /// For one of capture's objects, whether the caller may read it.
    pub fn may_be_read(&self, session: &mut Session) -> Result<bool> {
        if let Origin::Instance(captured, _) = &self.origin {
            captured.may_be_read(session)
        } else {
            Ok(true)
        }
    }

    /// A table of the user's, or a view of the engine's own.
    pub fn table(&self, session: &mut Session) -> Result<Option<Arc<Table>>> {
        let Some(entry) = self.entry() else { return Ok(None) };
        if entry.name.starts_with('#') {
            return session.temporary(&entry.name);
        }
        let database = session.database.clone();
        Ok(match session.look_up(|db| catalog::load(db, &database, entry.clone()))? {
            Some(Object::Table(table)) => Some(table),
            _ => None,
        })
    }

    pub fn columns(&self, session: &mut Session) -> Result<Vec<Column>> {
        let columns = match &self.origin {
            Origin::Instance(captured, part) => return cdc::changes::columns(session, captured, *part),
            Origin::Metadata(list) => computed_columns(list),
            Origin::User(entry) if self.kind == VIEW && entry.note.is_some() => view_columns(session, entry)?,
            _ => return Ok(self.table(session)?.map(|table| table.columns.clone()).unwrap_or_default()),
        };
        Ok(columns.into_iter().zip(1..).map(|(column, id)| Column { id, ..column }).collect())
    }
}

/// A view whose tables are gone has none.
fn view_columns(session: &mut Session, view: &Entry) -> Result<Vec<Column>> {
    let program =
        syntax::parse("", &format!("SELECT * FROM {}.{}", bracketed(&view.schema), bracketed(&view.name)))
            .program;
    let Some(StatementKind::Data(select)) = program.statements.first().map(|statement| &statement.kind)
    else {
        return Ok(Vec::new());
    };
    match Binder::new(session).statement(select, false) {
        Ok(Plan::Select { columns, .. }) => Ok(columns
            .iter()
            .map(|column| Column {
                is_nullable: column.nullable,
                ..Column::computed(&column.name, column.sql_type)
            })
            .collect()),
        Err(error) if error.ends >= Ends::Request => Err(error),
        _ => Ok(Vec::new()),
    }
}
