//! `INFORMATION_SCHEMA`.

use rowtide_model::tsql::SqlValue;

use super::indexes;
use super::objects::{self, PROCEDURE, TABLE};
use super::sizes::Sizes;
use super::tables::collation_name;
use crate::Session;
use crate::catalog::definition::Rule;
use crate::catalog::{Column, Table};
use crate::error::Result;
use crate::extension::Rows;
use crate::syntax::ObjectKind;
use crate::system::{SystemView, row};

pub const VIEWS: &[SystemView] = &[
    SystemView::new(
        "INFORMATION_SCHEMA.SCHEMATA",
        "CATALOG_NAME sysname, SCHEMA_NAME sysname, SCHEMA_OWNER sysname",
        |session, _| Ok(objects::schemas(session)?.iter().map(|(_, name)| row![*session.database, name, "dbo"]).collect()),
    ),
    SystemView::new(
        "INFORMATION_SCHEMA.TABLES",
        "TABLE_CATALOG sysname, TABLE_SCHEMA sysname, TABLE_NAME sysname, TABLE_TYPE varchar(10)",
        tables,
    ),
    SystemView::new(
        "INFORMATION_SCHEMA.COLUMNS",
        "TABLE_CATALOG sysname, TABLE_SCHEMA sysname, TABLE_NAME sysname, COLUMN_NAME sysname, ORDINAL_POSITION int,
         COLUMN_DEFAULT nvarchar(4000), IS_NULLABLE varchar(3), DATA_TYPE sysname, CHARACTER_MAXIMUM_LENGTH int,
         CHARACTER_OCTET_LENGTH int, NUMERIC_PRECISION tinyint, NUMERIC_PRECISION_RADIX smallint, NUMERIC_SCALE int,
         DATETIME_PRECISION smallint, CHARACTER_SET_CATALOG sysname, CHARACTER_SET_SCHEMA sysname,
         CHARACTER_SET_NAME sysname, COLLATION_CATALOG sysname, COLLATION_SCHEMA sysname, COLLATION_NAME sysname,
         DOMAIN_CATALOG sysname, DOMAIN_SCHEMA sysname, DOMAIN_NAME sysname",
        columns,
    ),
    SystemView::new(
        "INFORMATION_SCHEMA.ROUTINES",
        "SPECIFIC_CATALOG sysname, SPECIFIC_SCHEMA sysname, SPECIFIC_NAME sysname, ROUTINE_CATALOG sysname,
         ROUTINE_SCHEMA sysname, ROUTINE_NAME sysname, ROUTINE_TYPE nvarchar(20)",
        routines,
    ),
    SystemView::new(
        "INFORMATION_SCHEMA.TABLE_CONSTRAINTS",
        "CONSTRAINT_CATALOG sysname, CONSTRAINT_SCHEMA sysname, CONSTRAINT_NAME sysname, TABLE_CATALOG sysname,
         TABLE_SCHEMA sysname, TABLE_NAME sysname, CONSTRAINT_TYPE varchar(11), IS_DEFERRABLE varchar(2),
         INITIALLY_DEFERRED varchar(2)",
        |session, _| constraint_rows(session, |own| vec![[own.name(), own.table(), row![own.kind, "NO", "NO"]].concat()]),
    ),
    SystemView::new(
        "INFORMATION_SCHEMA.KEY_COLUMN_USAGE",
        "CONSTRAINT_CATALOG sysname, CONSTRAINT_SCHEMA sysname, CONSTRAINT_NAME sysname, TABLE_CATALOG sysname,
         TABLE_SCHEMA sysname, TABLE_NAME sysname, COLUMN_NAME sysname, ORDINAL_POSITION int",
        |session, _| {
            constraint_rows(session, |own| {
                let places = own.columns.iter().zip(1_i32..);
                places.map(|(column, place)| [own.name(), own.table(), row![column, place]].concat()).collect()
            })
        },
    ),
    SystemView::new(
        "INFORMATION_SCHEMA.CONSTRAINT_COLUMN_USAGE",
        "TABLE_CATALOG sysname, TABLE_SCHEMA sysname, TABLE_NAME sysname, COLUMN_NAME sysname,
         CONSTRAINT_CATALOG sysname, CONSTRAINT_SCHEMA sysname, CONSTRAINT_NAME sysname",
        |session, _| {
            constraint_rows(session, |own| {
                own.columns.iter().map(|column| [own.table(), row![column], own.name()].concat()).collect()
            })
        },
    ),
];

fn tables(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let all = objects::tables_and_views(session, |_| true, |_| true)?;
    let kind = |kind| if kind == TABLE { "BASE TABLE" } else { "VIEW" };
    Ok(all
        .iter()
        .map(|object| row![*session.database, object.schema, object.name, kind(object.kind)])
        .collect())
}

fn routines(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for object in objects::all(session)? {
        if object
            .entry()
            .is_some_and(|entry| matches!(entry.kind, ObjectKind::Procedure | ObjectKind::Function))
        {
            let name = row![*session.database, object.schema, object.name];
            rows.push(
                [name.clone(), name, row![if object.kind == PROCEDURE { "PROCEDURE" } else { "FUNCTION" }]]
                    .concat(),
            );
        }
    }
    Ok(rows)
}

pub(super) fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

/// A default as SQL Server stores it, which Debezium parses: `((1))`, `('a')`, `(getdate())`.
pub(super) fn stored_default(column: &Column) -> Option<String> {
    let mut text = column.default.as_deref()?.trim();
    // In `(1) + (2)` the outer parentheses are no pair.
    while let Some(inner) = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'))
        && crate::syntax::parse_value(inner, &[]).is_ok()
    {
        text = inner.trim();
    }
    Some(if text.parse::<f64>().is_ok() { format!("(({text}))") } else { format!("({text})") })
}

fn columns(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for object in objects::tables_and_views(session, |_| true, |_| true)? {
        for (column, place) in object.columns(session)?.iter().zip(1_i32..) {
            let (sizes, collation) = (Sizes::of(column.sql_type), collation_name(column));
            let character_set = collation
                .map(|_| if crate::types::is_national(column.sql_type) { "UNICODE" } else { "iso_1" });
            let parts = [
                row![
                    *session.database,
                    object.schema,
                    object.name,
                    column.name,
                    place,
                    stored_default(column)
                ],
                row![yes_or_no(column.is_nullable), column.sql_type.name()],
                row![sizes.characters, sizes.characters.map(|_| sizes.bytes)],
                row![sizes.numeric_precision(), sizes.radix, sizes.numeric_scale(), sizes.second_digits()],
                row![(), (), character_set, (), (), collation, (), (), ()],
            ];
            rows.push(parts.concat());
        }
    }
    Ok(rows)
}

struct Constraint<'a> {
    table: &'a Table,
    name: String,
    kind: &'static str,
    columns: Vec<String>,
}

impl Constraint<'_> {
    fn name(&self) -> Vec<SqlValue> {
        row![*self.table.database, self.table.entry.schema, self.name]
    }

    fn table(&self) -> Vec<SqlValue> {
        row![*self.table.database, self.table.entry.schema, self.table.entry.name]
    }
}

fn constraints(table: &Table) -> Vec<Constraint<'_>> {
    let keys = indexes::unique(table).into_iter().filter(|index| index.is_constraint).map(|index| {
        let columns = index.key.iter().map(|part| table.columns[part.position].name.clone()).collect();
        Constraint {
            table,
            name: index.name,
            kind: if index.is_primary { "PRIMARY KEY" } else { "UNIQUE" },
            columns,
        }
    });
    let others =
        table.definition.iter().flat_map(|definition| &definition.constraints).filter_map(|constraint| {
            let (kind, columns) = match &constraint.rule {
                Rule::Check(_) => ("CHECK", Vec::new()),
                Rule::ForeignKey(key) => ("FOREIGN KEY", key.columns.clone()),
                _ => return None,
            };
            Some(Constraint { table, name: constraint.name.clone(), kind, columns })
        });
    keys.chain(others).collect()
}

fn constraint_rows(session: &mut Session, rows: fn(&Constraint) -> Rows) -> Result<Rows> {
    Ok(indexes::tables(session)?
        .iter()
        .flat_map(|table| constraints(table))
        .flat_map(|own| rows(&own))
        .collect())
}
