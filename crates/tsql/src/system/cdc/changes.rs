//! Change tables and their query functions, which the engine reads in place.

use std::sync::Arc;

use rowtide_capture::Instance;
use rowtide_capture::read::{self, AllFilter, NetFilter, sql};
use rowtide_db::{Engine, ErrorKind};
use rowtide_model::tsql::{SqlType, SqlValue};

use super::{Captured, Part, named};
use crate::Session;
use crate::catalog::{Column, Storage};
use crate::error::{Ends, Error, Result};
use crate::extension::{Host, Relation, RelationBody};
use crate::syntax::{ObjectName, same_name};
use crate::system::Given;
use crate::system::declare::{computed_columns, sql_type};

pub const TIME_MAPPING: &str = "lsn_time_mapping";
pub const TIME_MAPPING_COLUMNS: &str =
    "start_lsn binary(10), tran_begin_time datetime, tran_end_time datetime,
    tran_id varbinary(10), tran_begin_lsn binary(10)";

/// The object of this name in the schema `cdc`.
pub fn relation(session: &mut Session, name: &ObjectName) -> Result<Option<Relation>> {
    if same_name(&name.name, TIME_MAPPING) {
        return Ok(Some(time_mapping(session.engine())));
    }
    for part in Part::ALL {
        let Some(instance) = instance_in(&name.name, part) else { continue };
        if let Some(captured) = named(session, instance)?.filter(|captured| part.exists(&captured.instance)) {
            return of_instance(session, captured, part, name).map(Some);
        }
    }
    Ok(None)
}

fn instance_in(name: &str, part: Part) -> Option<&str> {
    let (prefix, suffix) = part.affixes();
    let (start, rest) = name.split_at_checked(prefix.len())?;
    let (instance, end) = rest.split_at_checked(rest.len().checked_sub(suffix.len())?)?;
    (start.eq_ignore_ascii_case(prefix) && end.eq_ignore_ascii_case(suffix)).then_some(instance)
}

/// Columns that always hold a value, unless they are among `nullable`.
fn own_columns(list: &str, nullable: &[&str]) -> Vec<Column> {
    let column = |column: Column| Column { is_nullable: nullable.contains(&&*column.name), ..column };
    computed_columns(list).into_iter().map(column).collect()
}

fn time_mapping(engine: Engine) -> Relation {
    let mut columns = own_columns(TIME_MAPPING_COLUMNS, &[]);
    for column in columns.iter_mut().filter(|column| column.sql_type == SqlType::DateTime) {
        column.storage = Storage::Converted("timestamptz".into());
    }
    let sql = super::metadata::stored_view(TIME_MAPPING).sql_name(engine);
    Relation { columns, parameters: Vec::new(), body: RelationBody::Native { sql, prepare: None } }
}

pub fn columns(session: &mut Session, captured: &Captured, part: Part) -> Result<Vec<Column>> {
    let before = match part {
        Part::ChangeTable => {
            "__$start_lsn binary(10), __$end_lsn binary(10), __$seqval binary(10), __$operation int"
        }
        Part::AllChanges => "__$start_lsn binary(10), __$seqval binary(10), __$operation int",
        Part::NetChanges => "__$start_lsn binary(10), __$operation int",
    };
    let mut columns = own_columns(before, &["__$end_lsn"]);
    columns.extend(computed_columns("__$update_mask varbinary(128)"));
    columns.extend(captured.columns(session)?);
    if part == Part::ChangeTable {
        columns.extend(computed_columns("__$command_id int"));
    }
    Ok(columns.into_iter().zip(1..).map(|(column, id)| Column { id, ..column }).collect())
}

fn of_instance(session: &mut Session, captured: Captured, part: Part, name: &ObjectName) -> Result<Relation> {
    let (engine, columns) = (session.engine(), columns(session, &captured, part)?);
    let (sql, parameters) = match part {
        Part::ChangeTable => (captured.instance.change_table(engine), Vec::new()),
        _ => (
            query(engine, &captured.instance, part),
            ["binary(10)", "binary(10)", "nvarchar(30)"].map(sql_type).into(),
        ),
    };
    let name = name.clone();
    let check: Host<Vec<SqlValue>> = Arc::new(move |session, arguments| {
        check_reader(session, &captured, &name)?;
        if let [from, to, filter] = arguments {
            // If the instance has gone since, the statement's next plan fails with error 208.
            check_range(session, &captured.instance, part, from, to, filter)
                .map_err(|error| Error { may_be_stale: error.ends == Ends::Statement, ..error })?;
        }
        Ok(Vec::new())
    });
    Ok(Relation {
        columns,
        parameters,
        body: RelationBody::Native { sql, prepare: Some((Vec::new(), check)) },
    })
}

/// PostgreSQL's installed function checks the range again, in the snapshot that reads it.
fn query(engine: Engine, instance: &Instance, part: Part) -> String {
    let bounds = sql::Bounds { from: "{0}".into(), to: "{1}".into(), condition: "1 = 1".into() };
    match (engine, part) {
        (Engine::Postgres, _) => {
            format!(
                "{}({{0}}, {{1}}, {{2}})",
                engine.own_object("cdc", &part.name(instance).to_ascii_lowercase())
            )
        }
        (_, Part::NetChanges) => {
            format!("({})", sql::net_changes(engine, instance, &bounds, "lower(trim({2}))"))
        }
        _ => format!("({})", sql::all_changes(engine, instance, &bounds, "lower(trim({2}))")),
    }
}

fn check_reader(session: &mut Session, captured: &Captured, name: &ObjectName) -> Result<()> {
    // Another process may have disabled the instance, and given its name to a new one.
    session.read(|db| match read::min_lsn(db, &captured.instance) {
        Err(error) if !error.is_transient() => {
            Err(Error { may_be_stale: true, ..Error::invalid_object(name) })
        }
        outcome => Ok(outcome?),
    })?;
    if captured.may_be_read(session)? {
        return Ok(());
    }
    let (object, database) = (&name.name, &session.database);
    let message = format!(
        "The SELECT permission was denied on the object '{object}', database '{database}', schema 'cdc'. \
         A reader needs SELECT on every captured column of the source, and the gating role if there is one."
    );
    Err(Error::new(229, message).severity(14).state(5))
}

fn check_range(
    session: &mut Session,
    instance: &Instance,
    part: Part,
    from: &SqlValue,
    to: &SqlValue,
    filter: &SqlValue,
) -> Result<()> {
    let refused = |cause: &dyn std::fmt::Display| {
        let function = part.affixes().0;
        let message = "An insufficient number of arguments were supplied for the procedure or function";
        Error::new(313, format!("{message} cdc.{function} ... . The cause: {cause}")).state(3)
    };
    let filters = match part {
        Part::NetChanges => &NetFilter::ALL.map(NetFilter::name)[..],
        _ => &AllFilter::ALL.map(AllFilter::name)[..],
    };
    let filter = filter.text().unwrap_or_default().trim_matches(' ');
    if !filters.iter().any(|known| known.eq_ignore_ascii_case(filter)) {
        return Err(refused(&format_args!("the row filter option is none of: {}", filters.join(", "))));
    }
    let from = from.lsn().ok_or_else(|| refused(&"from_lsn is NULL"))?;
    let to = to.lsn().ok_or_else(|| refused(&"to_lsn is NULL"))?;
    session.read(|db| {
        read::check_range(db, instance, from, to).map_err(|error| match error.kind() {
            ErrorKind::OutOfRange | ErrorKind::Gap => refused(&error),
            _ => error.into(),
        })
    })
}
