//! System procedures, views and functions, and what capture and tracking do around our statements.
//!
//! These only translate: the rules are those of the `capture` and `tracking` crates. Each module
//! lists its objects in tables, which the functions here search.

mod catalog;
mod cdc;
mod declare;
mod hooks;
mod jobs;
mod locks;
mod tasks;
mod tracking;

use rowtide_model::tsql::SqlValue;

pub(crate) use self::catalog::functions::with_named;
pub(crate) use self::catalog::objects::{self, Listed};
pub(crate) use self::catalog::server::SERVER_NAME;
pub(crate) use self::catalog::sizes::Sizes;
pub(crate) use self::declare::{Cell, EachRow, Function, Given, SystemProcedure, SystemView, columns, row};
pub use self::hooks::{TransactionHooks, change_schema, release, start};
pub use self::jobs::dropping_database;
pub use self::tracking::{alter_database, change_table, set_tracking_context, track_table};
use crate::error::Result;
use crate::extension::{Procedure, Relation, ScalarFunction};
use crate::syntax::{ObjectName, same_name};
use crate::{Session, security};

const PROCEDURES: &[&[SystemProcedure]] = &[
    cdc::enable::PROCEDURES,
    cdc::help::PROCEDURES,
    cdc::jobs::PROCEDURES,
    cdc::wrappers::PROCEDURES,
    tracking::PROCEDURES,
    catalog::odbc::PROCEDURES,
    locks::PROCEDURES,
    crate::schema::PROCEDURES,
    security::PROCEDURES,
    crate::linked::procedures::PROCEDURES,
];

const VIEWS: &[&[SystemView]] = &[
    cdc::metadata::VIEWS,
    tracking::VIEWS,
    catalog::tables::VIEWS,
    catalog::indexes::VIEWS,
    catalog::information_schema::VIEWS,
    catalog::functions::VIEWS,
    catalog::server::VIEWS,
    security::VIEWS,
    crate::linked::views::VIEWS,
    crate::broker::views::VIEWS,
];

const FUNCTIONS: &[&[Function]] = &[
    cdc::functions::FUNCTIONS,
    tracking::FUNCTIONS,
    catalog::functions::FUNCTIONS,
    catalog::server::FUNCTIONS,
    locks::FUNCTIONS,
    security::FUNCTIONS,
];

/// What the system objects keep for one session.
#[derive(Default)]
pub struct SessionState {
    pub locks: locks::Held,
    pub rights: security::Remembered,
    /// The databases whose change tables it has made current.
    caught_up: Vec<std::sync::Arc<str>>,
    /// Captured tables that the open transaction has dropped.
    dropped: Vec<hooks::Dropped>,
}

/// What they keep for all sessions of a server.
#[derive(Default)]
pub struct ServerState {
    pub passwords: security::Passwords,
    jobs: jobs::Jobs,
    locks: locks::Table,
}

/// Whether `name` is `declared`, which is `name` or `schema.name`.
fn is_named(declared: &str, name: &ObjectName) -> bool {
    match declared.split_once('.') {
        Some((schema, own)) => name.is_in(schema) && same_name(own, &name.name),
        None => name.schema.is_none() && same_name(declared, &name.name),
    }
}

fn find_function(name: &ObjectName) -> Option<&'static Function> {
    FUNCTIONS.iter().copied().flatten().find(|function| is_named(function.name, name))
}

/// Whether [`function`] knows a name that has no schema, or the schema `sys`. It includes `@@names`.
pub fn is_function(name: &ObjectName) -> bool {
    find_function(name).is_some()
}

/// `constants` has the value of each argument that is a literal.
pub fn function(
    session: &mut Session,
    name: &ObjectName,
    constants: &[Option<SqlValue>],
) -> Result<Option<ScalarFunction>> {
    let Some(declared) = find_function(name) else { return Ok(None) };
    let mut function = declared.bind(session.engine(), constants.len());
    if let Some(returns) = catalog::property_type(declared.name, constants)? {
        function.returns = returns;
    }
    Ok(Some(function))
}

/// A view, a change table or a table function. It is asked before the user's own objects.
pub fn relation(session: &mut Session, name: &ObjectName) -> Result<Option<Relation>> {
    if name.is_in("cdc") && !cdc::is_ready(session)? {
        return Ok(None);
    }
    if let Some(view) = VIEWS.iter().copied().flatten().find(|view| is_named(view.name, name)) {
        return Ok(Some(view.bind()));
    }
    let in_msdb = name.database.as_deref().is_some_and(|database| same_name(database, "msdb"));
    if in_msdb && same_name(name.schema_or_dbo(), "dbo") && same_name(&name.name, cdc::jobs::ALL_JOBS.name) {
        return Ok(Some(cdc::jobs::ALL_JOBS.bind()));
    }
    if name.is_in("cdc") { cdc::changes::relation(session, name) } else { Ok(None) }
}

pub fn procedure(name: &ObjectName) -> Option<Procedure> {
    if is_named(tasks::ENQUEUE.name, name) {
        return Some(tasks::ENQUEUE.bind());
    }
    if !(name.schema.is_none() || name.is_in("sys") || name.is_in("dbo")) {
        return None;
    }
    let mut all = PROCEDURES.iter().copied().flatten();
    all.find(|procedure| same_name(procedure.name, &name.name)).map(SystemProcedure::bind)
}

#[cfg(test)]
mod tests {
    use rowtide_db::Engine;

    use super::*;

    #[test]
    fn every_declaration_parses() {
        for procedure in PROCEDURES.iter().copied().flatten() {
            assert_eq!(procedure.bind().parameters.len(), procedure.parameters.matches('@').count());
        }
        for view in VIEWS.iter().copied().flatten() {
            assert_eq!(view.bind().columns.len(), view.columns.split(',').count());
        }
        for function in FUNCTIONS.iter().copied().flatten() {
            let bound = function.bind(Engine::Sqlite, 1);
            assert!(bound.required <= bound.parameters.len());
        }
    }
}
