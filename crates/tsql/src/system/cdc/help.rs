//! The procedures that describe capture instances.

use rowtide_capture::{self as capture, CapturedColumn};
use rowtide_model::Lsn;
use rowtide_model::tsql::bracketed;

use super::{Captured, Part, readable, readable_named, require_enabled};
use crate::error::{Error, Result};
use crate::extension::{ProcedureCall, Rows};
use crate::syntax::same_name;
use crate::system::catalog::sizes::Sizes;
use crate::system::{Given, SystemProcedure, row};

pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure {
        name: "sp_cdc_help_change_data_capture",
        parameters: "@source_schema sysname = NULL, @source_name sysname = NULL",
        run: help,
    },
    SystemProcedure {
        name: "sp_cdc_get_captured_columns",
        parameters: "@capture_instance sysname",
        run: captured_columns,
    },
    SystemProcedure {
        name: "sp_cdc_get_ddl_history",
        parameters: "@capture_instance sysname",
        run: ddl_history,
    },
];

const INSTANCES: &str =
    "source_schema sysname, source_table sysname, capture_instance sysname, object_id int,
    source_object_id int, start_lsn binary(10), end_lsn binary(10), supports_net_changes bit,
    has_drop_pending bit, role_name sysname, index_name sysname, filegroup_name sysname, create_date datetime,
    index_column_list nvarchar(max), captured_column_list nvarchar(max)";

const COLUMNS: &str = "source_schema sysname, source_table sysname, capture_instance sysname,
    column_name sysname, column_id int, column_ordinal int, data_type sysname, character_maximum_length int,
    numeric_precision tinyint, numeric_precision_radix smallint, numeric_scale int, datetime_precision smallint";

const HISTORY: &str = "source_schema sysname, source_table sysname, capture_instance sysname,
    required_column_update bit, ddl_command nvarchar(max), ddl_lsn binary(10), ddl_time datetime";

fn list<'a>(columns: impl IntoIterator<Item = &'a CapturedColumn>) -> Option<String> {
    let names: Vec<_> = columns.into_iter().map(|column| bracketed(&column.name)).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn help(call: &mut ProcedureCall) -> Result<i32> {
    let [schema, name] = call.given();
    require_enabled(call.session, 22901)?;
    if schema.is_null() != name.is_null() {
        return Err(Error::new(22972, "Give both @source_schema and @source_name, or neither."));
    }
    let mut rows = Rows::new();
    for captured in readable(call.session)? {
        let ((own_schema, own_name), instance) = (captured.source_name(), &captured.instance);
        let is_asked = |asked: Option<&str>, own| asked.is_none_or(|asked| same_name(asked, own));
        if !is_asked(schema.name(), own_schema) || !is_asked(name.name(), own_name) {
            continue;
        }
        rows.push(row![
            own_schema,
            own_name,
            instance.name,
            Part::ChangeTable.id(instance),
            captured.source.as_ref().map(|entry| entry.id),
            instance.start_lsn,
            (),
            instance.supports_net_changes(),
            (),
            instance.role,
            captured.index_name(call.session)?,
            instance.tablespace,
            instance.created_at,
            list(instance.key()),
            list(&instance.columns),
        ]);
    }
    call.answer(INSTANCES, rows)
}

fn asked_instance(call: &mut ProcedureCall) -> Result<Captured> {
    let [name] = call.given();
    require_enabled(call.session, 22901)?;
    let missing = || Error::new(22981, "Object does not exist or access is denied.");
    readable_named(call.session, name.name())?.ok_or_else(missing)
}

fn captured_columns(call: &mut ProcedureCall) -> Result<i32> {
    let captured = asked_instance(call)?;
    let ((schema, table), typed) = (captured.source_name(), captured.columns(call.session)?);
    let rows = captured.instance.columns.iter().zip(typed).map(|(column, typed)| {
        let sizes = Sizes::of(typed.sql_type);
        row![
            schema,
            table,
            captured.instance.name,
            column.name,
            column.source_id,
            column.ordinal,
            typed.sql_type.name(),
            sizes.characters,
            sizes.numeric_precision(),
            sizes.radix,
            sizes.numeric_scale(),
            sizes.second_digits(),
        ]
    });
    call.answer(COLUMNS, rows.collect())
}

fn ddl_history(call: &mut ProcedureCall) -> Result<i32> {
    let captured = asked_instance(call)?;
    let ((schema, table), instance) = (captured.source_name(), &captured.instance);
    let events = call.session.read(|db| Ok(capture::ddl_history(db, Lsn::ZERO, Lsn::MAX)?))?;
    let own = events.iter().filter(|event| event.instance_id == instance.id);
    let rows = own.map(|event| {
        row![schema, table, instance.name, event.changes_type, event.command, event.lsn, event.time]
    });
    call.answer(HISTORY, rows.collect())
}
