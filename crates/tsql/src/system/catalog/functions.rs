//! `OBJECT_ID`, `OBJECT_NAME` and the other functions of the catalog.

use std::sync::Arc;

use rowtide_model::tsql::{SqlValue, bracketed};

use super::objects::{
    self, INLINE_FUNCTION, Listed, PROCEDURE, SCALAR_FUNCTION, TABLE, TABLE_FUNCTION, VIEW,
};
use super::sizes::Sizes;
use super::tables::named_types;
use super::{indexes, unknown_property};
use crate::Session;
use crate::catalog::{Column, Generated};
use crate::error::Result;
use crate::extension::{Right, Rows};
use crate::syntax::{self, ObjectName, same_name};
use crate::system::{Cell, EachRow, Function, Given, SystemView, row};

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "object_id",
        parameters: "nvarchar(776), char(2)?",
        returns: "int",
        evaluate: object_id,
        each_row: EachRow::Tsql(
            "(SELECT MIN(object_id) FROM sys.rowtide_spellings WHERE spelling = @0 AND type = ISNULL(@1, type))",
        ),
    },
    Function {
        name: "object_name",
        parameters: "int, int?",
        returns: "sysname",
        evaluate: |session, arguments| Ok(by_id(session, arguments)?.map(|object| object.name).into()),
        each_row: EachRow::ByCount(
            "(SELECT MIN(name) FROM sys.rowtide_objects(DB_ID()) WHERE object_id = @0)",
            "(SELECT MIN(name) FROM sys.rowtide_objects(@1) WHERE object_id = @0)",
        ),
    },
    Function {
        name: "object_schema_name",
        parameters: "int, int?",
        returns: "sysname",
        evaluate: |session, arguments| Ok(by_id(session, arguments)?.map(|object| object.schema).into()),
        each_row: EachRow::ByCount(
            "(SELECT MIN(schema_name) FROM sys.rowtide_objects(DB_ID()) WHERE object_id = @0)",
            "(SELECT MIN(schema_name) FROM sys.rowtide_objects(@1) WHERE object_id = @0)",
        ),
    },
    Function {
        name: "schema_id",
        parameters: "sysname?",
        returns: "int",
        evaluate: |session, name| Ok(id_of(objects::schemas(session)?, name, "dbo")),
        each_row: EachRow::Tsql("(SELECT MIN(schema_id) FROM sys.schemas WHERE name = @0)"),
    },
    Function {
        name: "schema_name",
        parameters: "int?",
        returns: "sysname",
        evaluate: |session, id| Ok(name_of(objects::schemas(session)?, id, "dbo")),
        each_row: EachRow::Tsql("(SELECT MIN(name) FROM sys.schemas WHERE schema_id = @0)"),
    },
    Function {
        name: "db_id",
        parameters: "sysname?",
        returns: "int",
        evaluate: database_id,
        each_row: EachRow::Tsql("(SELECT MIN(database_id) FROM sys.rowtide_databases WHERE name = @0)"),
    },
    Function {
        name: "db_name",
        parameters: "int?",
        returns: "sysname",
        evaluate: |session, id| Ok(name_of(session.databases()?, id, &session.database)),
        each_row: EachRow::Tsql("(SELECT MIN(name) FROM sys.rowtide_databases WHERE database_id = @0)"),
    },
    Function {
        name: "type_id",
        parameters: "sysname",
        returns: "int",
        evaluate: |_, name| Ok(id_of(types(), name, "")),
        each_row: EachRow::Tsql("(SELECT MIN(user_type_id) FROM sys.types WHERE name = @0)"),
    },
    Function {
        name: "type_name",
        parameters: "int",
        returns: "sysname",
        evaluate: |_, id| Ok(name_of(types(), id, "")),
        each_row: EachRow::Tsql("(SELECT MIN(name) FROM sys.types WHERE user_type_id = @0)"),
    },
    Function {
        name: "col_name",
        parameters: "int, int",
        returns: "sysname",
        evaluate: column_name,
        each_row: EachRow::Tsql(
            "(SELECT MIN(name) FROM sys.columns WHERE object_id = @0 AND column_id = @1)",
        ),
    },
    Function {
        name: "col_length",
        parameters: "nvarchar(776), sysname",
        returns: "smallint",
        evaluate: column_length,
        each_row: EachRow::Tsql(
            "(SELECT MIN(max_length) FROM sys.columns WHERE object_id = OBJECT_ID(@0) AND name = @1)",
        ),
    },
    Function {
        name: "columnproperty",
        parameters: "int, sysname, sysname",
        returns: "int",
        evaluate: column_property,
        each_row: EachRow::Tsql(
            "(SELECT MIN(value) FROM sys.rowtide_column_property(@2) WHERE object_id = @0 AND name = @1)",
        ),
    },
    Function { name: "objectproperty", ..OBJECT_PROPERTY },
    Function { name: "objectpropertyex", ..OBJECT_PROPERTY },
];

const OBJECT_PROPERTY: Function = Function {
    name: "",
    parameters: "int, sysname",
    returns: "int",
    evaluate: |session, arguments| match by_id(session, &arguments[..1])? {
        Some(object) => object_property(session, &object, &arguments[1]),
        None => Ok(SqlValue::Null),
    },
    each_row: EachRow::Tsql("(SELECT MIN(value) FROM sys.rowtide_object_property(@1) WHERE object_id = @0)"),
};

pub const VIEWS: &[SystemView] = &[
    SystemView::new("sys.rowtide_databases", "database_id int, name sysname", |session, _| {
        Ok(session.databases()?.iter().map(|(id, name)| row![id, name]).collect())
    }),
    SystemView::new(
        "sys.rowtide_spellings",
        "spelling nvarchar(776), object_id int, type char(2)",
        spellings,
    ),
    SystemView {
        name: "sys.rowtide_objects",
        parameters: "int",
        columns: "object_id int, schema_name sysname, name sysname",
        rows: |session, id| {
            Ok(objects_in(session, id.first())?
                .iter()
                .map(|object| row![object.id, object.schema, object.name])
                .collect())
        },
    },
    SystemView {
        name: "sys.rowtide_object_property",
        parameters: "sysname",
        columns: "object_id int, value int",
        rows: |session, name| {
            objects::all(session)?
                .iter()
                .map(|object| Ok(row![object.id, object_property(session, object, &name[0])?]))
                .collect()
        },
    },
    SystemView {
        name: "sys.rowtide_column_property",
        parameters: "sysname",
        columns: "object_id int, name sysname, value int",
        rows: column_properties,
    },
];

pub(super) const OBJECT_PROPERTIES: [&str; 11] = [
    "IsTable",
    "IsUserTable",
    "IsView",
    "IsProcedure",
    "IsScalarFunction",
    "IsInlineFunction",
    "IsTableFunction",
    "IsMSShipped",
    "IsPrimaryKey",
    "TableHasPrimaryKey",
    "TableHasIdentity",
];

pub(super) const COLUMN_PROPERTIES: [&str; 6] =
    ["ColumnId", "AllowsNull", "IsIdentity", "IsComputed", "Precision", "Scale"];

fn types() -> Vec<(i32, String)> {
    named_types().map(|(name, id, _)| (id, name.into())).collect()
}

/// The id that goes with the argument or, if there is none, with `default`.
fn id_of(known: Vec<(i32, String)>, arguments: &[SqlValue], default: &str) -> SqlValue {
    let Some(name) = arguments.first().map_or(Some(default), Given::name) else { return SqlValue::Null };
    let matching = known.into_iter().filter(|(_, own)| same_name(own, name));
    matching.min_by_key(|(_, own)| own != name).map(|(id, _)| id).into()
}

fn name_of(known: Vec<(i32, String)>, arguments: &[SqlValue], default: &str) -> SqlValue {
    let Some(asked) = arguments.first() else { return default.into() };
    known.into_iter().find(|(id, _)| Some(i64::from(*id)) == asked.int()).map(|(_, name)| name).into()
}

fn database_id(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let name = match arguments.first().map(Given::name) {
        Some(Some(name)) => session.find_database(name)?,
        Some(None) => None,
        None => Some(session.database.clone()),
    };
    Ok(id_of(session.databases()?, &[name.as_deref().into()], ""))
}

/// Runs `work` in another database, unless the caller may not use that.
fn if_allowed<T: Default>(
    session: &mut Session,
    database: &Arc<str>,
    work: impl FnOnce(&mut Session) -> Result<T>,
) -> Result<T> {
    let is_allowed =
        session.switched(database, |session| session.require(Right::Connect, &ObjectName::default())).is_ok();
    if is_allowed { session.switched(database, work) } else { Ok(T::default()) }
}

fn objects_in(session: &mut Session, database_id: Option<&SqlValue>) -> Result<Vec<Listed>> {
    let Some(id) = database_id else { return objects::all(session) };
    match name_of(session.databases()?, std::slice::from_ref(id), "").text() {
        Some(database) => if_allowed(session, &database.into(), objects::all),
        None => Ok(Vec::new()),
    }
}

/// The arguments are an object's id, and perhaps a database's.
fn by_id(session: &mut Session, arguments: &[SqlValue]) -> Result<Option<Listed>> {
    Ok(objects_in(session, arguments.get(1))?
        .into_iter()
        .find(|object| Some(object.id.into()) == arguments[0].int()))
}

/// Runs `work` on the object that `name` means, in that object's database.
pub fn with_named<T: Default>(
    session: &mut Session,
    name: &SqlValue,
    work: impl FnOnce(&mut Session, Listed) -> Result<T>,
) -> Result<T> {
    let Some(name) = name.name().and_then(syntax::parse_name).filter(|name| name.server.is_none()) else {
        return Ok(T::default());
    };
    let Some(database) = session.database_of(&name)? else { return Ok(T::default()) };
    if_allowed(session, &database, |session| {
        objects::find(session, &name)?.map_or(Ok(T::default()), |object| work(session, object))
    })
}

fn object_id(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let wanted = arguments.get(1).and_then(Given::name);
    with_named(session, &arguments[0], |_, object| {
        Ok(wanted.is_none_or(|kind| same_name(kind, object.kind.0)).then_some(object.id).into())
    })
}

/// The usual ways to write each object's name.
fn spellings(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for object in objects::all(session)? {
        for quoted in [str::to_owned, bracketed] {
            let (name, database) = (quoted(&object.name), quoted(&session.database));
            let qualified = format!("{}.{name}", quoted(&object.schema));
            let all = [format!("{database}.{qualified}"), qualified]
                .into_iter()
                .chain((object.schema == "dbo").then_some(name));
            rows.extend(all.map(|spelling| row![spelling, object.id, object.kind.0]));
        }
        rows.push(row![format!("{}.{}", object.schema, bracketed(&object.name)), object.id, object.kind.0]);
    }
    Ok(rows)
}

fn columns_by_id(session: &mut Session, id: &SqlValue) -> Result<Vec<Column>> {
    by_id(session, std::slice::from_ref(id))?.map_or(Ok(Vec::new()), |object| object.columns(session))
}

fn named_column(columns: Vec<Column>, name: &SqlValue) -> Option<Column> {
    columns.into_iter().find(|column| name.name().is_some_and(|name| same_name(name, &column.name)))
}

fn column_name(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let mut columns = columns_by_id(session, &arguments[0])?.into_iter();
    Ok(columns.find(|column| Some(column.id.into()) == arguments[1].int()).map(|column| column.name).into())
}

fn column_length(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let columns = with_named(session, &arguments[0], |session, object| object.columns(session))?;
    Ok(named_column(columns, &arguments[1]).map(|column| Sizes::of(column.sql_type).bytes).into())
}

fn property<const N: usize>(names: [&str; N], values: [SqlValue; N], asked: &SqlValue) -> Result<SqlValue> {
    let Some(asked) = asked.name() else { return Ok(SqlValue::Null) };
    let found = names.into_iter().zip(values).find(|(name, _)| same_name(name, asked));
    found.map(|(_, value)| value).ok_or_else(|| unknown_property(asked))
}

fn property_of_column(column: &Column, asked: &SqlValue) -> Result<SqlValue> {
    let sizes = Sizes::of(column.sql_type);
    let values = [
        column.id.into(),
        column.is_nullable.into(),
        column.is_identity().into(),
        matches!(column.generated, Generated::Computed).into(),
        sizes.characters.unwrap_or(sizes.precision.into()).into(),
        sizes.numeric_scale().or(sizes.second_digits()).cell(),
    ];
    property(COLUMN_PROPERTIES, values, asked)
}

fn column_property(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let column = named_column(columns_by_id(session, &arguments[0])?, &arguments[1]);
    column.map_or(Ok(SqlValue::Null), |column| property_of_column(&column, &arguments[2]))
}

fn column_properties(session: &mut Session, asked: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for object in objects::all(session)? {
        for column in object.columns(session)? {
            rows.push(row![object.id, column.name, property_of_column(&column, &asked[0])?]);
        }
    }
    Ok(rows)
}

fn object_property(session: &mut Session, object: &Listed, asked: &SqlValue) -> Result<SqlValue> {
    let needs_table =
        object.kind == TABLE && asked.text().is_some_and(|name| name.to_lowercase().starts_with("tablehas"));
    let table = if needs_table { object.table(session)? } else { None };
    let values = [
        object.kind == TABLE,
        object.kind == TABLE,
        object.kind == VIEW,
        object.kind == PROCEDURE,
        object.kind == SCALAR_FUNCTION,
        object.kind == INLINE_FUNCTION,
        matches!(object.kind, INLINE_FUNCTION | TABLE_FUNCTION),
        object.is_shipped(),
        object.kind == objects::PRIMARY_KEY,
        table.as_ref().is_some_and(|table| indexes::unique(table).iter().any(|index| index.is_primary)),
        table.is_some_and(|table| table.identity().is_some()),
    ];
    property(OBJECT_PROPERTIES, values.map(Into::into), asked)
}
