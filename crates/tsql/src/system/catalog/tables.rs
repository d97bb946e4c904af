//! `sys.objects` and its kin, `sys.columns` and `sys.types`.

use rowtide_capture as capture;
use rowtide_model::tsql::time::DAY_ZERO;
use rowtide_model::tsql::{SqlType, SqlValue};

use super::objects::{self, Kind, Listed, PROCEDURE, TABLE, VIEW};
use super::sizes::{Sizes, all_types};
use crate::Session;
use crate::catalog::{Column, Generated};
use crate::error::Result;
use crate::extension::Rows;
use crate::system::{SystemView, cdc, row};
use crate::types::{self, Collation};

macro_rules! object_columns {
    ($($more:literal)?) => {
        concat!(
            "name sysname, object_id int, principal_id int, schema_id int, parent_object_id int, type char(2),
             type_desc nvarchar(60), create_date datetime, modify_date datetime, is_ms_shipped bit,
             is_published bit, is_schema_published bit",
            $(", ", $more)?
        )
    };
}

const COLUMNS: &str = "object_id int, name sysname, column_id int, system_type_id tinyint, user_type_id int,
    max_length smallint, precision tinyint, scale tinyint, collation_name sysname, is_nullable bit,
    is_rowguidcol bit, is_identity bit, is_computed bit, is_filestream bit, is_sparse bit, is_column_set bit,
    generated_always_type tinyint, encryption_type int, is_hidden bit, is_masked bit, graph_type int";

pub const VIEWS: &[SystemView] = &[
    SystemView::new("sys.objects", object_columns!(), |session, _| object_rows(session, None)),
    SystemView::new("sys.all_objects", object_columns!(), |session, _| object_rows(session, None)),
    SystemView::new("sys.views", object_columns!(), |session, _| object_rows(session, Some(VIEW))),
    SystemView::new("sys.procedures", object_columns!(), |session, _| object_rows(session, Some(PROCEDURE))),
    SystemView::new(
        "sys.tables",
        object_columns!(
            "is_replicated bit, is_tracked_by_cdc bit, is_filetable bit, is_memory_optimized bit,
             temporal_type tinyint, is_external bit"
        ),
        tables,
    ),
    SystemView::new("sys.schemas", "name sysname, schema_id int, principal_id int", |session, _| {
        Ok(objects::schemas(session)?.iter().map(|(id, name)| row![name, id, 1]).collect())
    }),
    SystemView::new("sys.columns", COLUMNS, columns),
    SystemView::new("sys.all_columns", COLUMNS, columns),
    SystemView::new(
        "sys.types",
        "name sysname, system_type_id tinyint, user_type_id int, schema_id int, principal_id int,
         max_length smallint, precision tinyint, scale tinyint, collation_name sysname, is_nullable bit,
         is_user_defined bit, is_assembly_type bit, is_table_type bit",
        types_view,
    ),
];

/// Neither engine knows when an object was made.
pub(super) fn unknown_date() -> SqlValue {
    DAY_ZERO.into()
}

pub(super) fn collation_name(column: &Column) -> Option<&'static str> {
    types::is_text(column.sql_type).then(|| column.collation.name())
}

fn object_row(object: &Listed, schemas: &[(i32, String)]) -> Vec<SqlValue> {
    let schema_id = schemas.iter().find(|(_, name)| *name == object.schema).map(|(id, _)| id);
    let (Kind(code, description), date) = (object.kind, unknown_date());
    let (parent, is_shipped) = (object.parent_id(), object.is_shipped());
    row![
        object.name,
        object.id,
        (),
        schema_id,
        parent,
        code,
        description,
        date,
        date,
        is_shipped,
        false,
        false
    ]
}

fn object_rows(session: &mut Session, kind: Option<Kind>) -> Result<Rows> {
    let (schemas, all) = (objects::schemas(session)?, objects::all(session)?);
    let chosen = all.iter().filter(|object| kind.is_none_or(|kind| object.kind == kind));
    Ok(chosen.map(|object| object_row(object, &schemas)).collect())
}

fn tables(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let (schemas, all) = (objects::schemas(session)?, objects::all(session)?);
    let instances = session.look_up(|db| Ok(capture::instances(db)?))?;
    let row = |table: &Listed| {
        let is_captured =
            table.entry().is_some_and(|entry| instances.iter().any(|one| cdc::is_source(one, entry)));
        [object_row(table, &schemas), row![is_captured, is_captured, false, false, 0, false]].concat()
    };
    Ok(all.iter().filter(|object| object.kind == TABLE).map(row).collect())
}

fn columns(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for object in objects::all(session)? {
        for column in object.columns(session)? {
            let (type_id, sizes) = (types::system_type_id(column.sql_type), Sizes::of(column.sql_type));
            let is_computed = matches!(column.generated, Generated::Computed);
            let parts = [
                row![
                    object.id,
                    column.name,
                    column.id,
                    type_id,
                    type_id,
                    sizes.bytes,
                    sizes.precision,
                    sizes.scale
                ],
                row![collation_name(&column), column.is_nullable, false, column.is_identity(), is_computed],
                row![false, false, false, 0, (), false, false, ()],
            ];
            rows.push(parts.concat());
        }
    }
    Ok(rows)
}

/// Each type with its name and `user_type_id`. No column has one of the last two, which are synonyms.
pub(super) fn named_types() -> impl Iterator<Item = (&'static str, i32, SqlType)> {
    let synonyms =
        [("numeric", 108, SqlType::Decimal { precision: 38, scale: 38 }), ("sysname", 256, SqlType::SYSNAME)];
    all_types().map(|sql_type| (sql_type.name(), types::system_type_id(sql_type), sql_type)).chain(synonyms)
}

fn types_view(_: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let row = |(name, id, sql_type)| {
        let Sizes { bytes, precision, scale, .. } = Sizes::of(sql_type);
        let system_id = if id > 255 { types::system_type_id(sql_type) } else { id };
        let collation = types::is_text(sql_type).then(|| Collation::Blind.name());
        row![name, system_id, id, 4, (), bytes, precision, scale, collation, true, false, false, false]
    };
    Ok(named_types().map(row).collect())
}
