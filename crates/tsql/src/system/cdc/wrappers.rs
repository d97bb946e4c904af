//! `sp_cdc_generate_wrapper_function`: query functions that take times in place of LSNs.

use rowtide_capture::{CapturedColumn, Instance};
use rowtide_model::tsql::bracketed;

use super::{Part, name_list, readable, readable_named, require_enabled};
use crate::error::{Error, Result};
use crate::extension::{ProcedureCall, Rows};
use crate::syntax::same_name;
use crate::system::{Given, SystemProcedure, row};

pub const PROCEDURES: &[SystemProcedure] = &[SystemProcedure {
    name: "sp_cdc_generate_wrapper_function",
    parameters: "@capture_instance sysname = NULL, @closed_high_end_point bit = 1,
        @column_list nvarchar(max) = NULL, @update_flag_list nvarchar(max) = NULL",
    run: generate,
}];

struct Wrapper<'a> {
    instance: &'a Instance,
    columns: Vec<&'a CapturedColumn>,
    flags: Vec<&'a CapturedColumn>,
    includes_end: bool,
}

fn generate(call: &mut ProcedureCall) -> Result<i32> {
    let [name, is_closed, columns, flags] = call.given();
    require_enabled(call.session, 22901)?;
    let chosen = match name.name() {
        Some(name) => {
            let missing = || Error::new(22920, format!("The capture instance '{name}' does not exist."));
            vec![readable_named(call.session, Some(name))?.ok_or_else(missing)?]
        }
        None if columns.is_null() && flags.is_null() => readable(call.session)?,
        None => {
            return Err(Error::new(22921, "A column list or an update flag list needs a @capture_instance."));
        }
    };
    let mut rows = Rows::new();
    for instance in chosen.iter().map(|captured| &captured.instance) {
        let wrapper = Wrapper {
            instance,
            columns: listed(instance, columns.text(), 22918)?
                .unwrap_or_else(|| instance.columns.iter().collect()),
            flags: listed(instance, flags.text(), 22919)?.unwrap_or_default(),
            includes_end: is_closed.flag() != Some(false),
        };
        for (part, kind) in [(Part::AllChanges, "all"), (Part::NetChanges, "net")] {
            let name = format!("fn_{kind}_changes_{}", instance.name);
            rows.extend(part.exists(instance).then(|| row![name, wrapper.script(&name, part)]));
        }
    }
    call.answer("function_name nvarchar(145), create_script nvarchar(max)", rows)
}

/// The listed columns, in the change table's order.
fn listed<'a>(
    instance: &'a Instance,
    list: Option<&str>,
    number: i32,
) -> Result<Option<Vec<&'a CapturedColumn>>> {
    let Some(list) = list else { return Ok(None) };
    let is_captured = |name: &String| instance.columns.iter().any(|column| same_name(&column.name, name));
    let unknown =
        || Error::new(number, format!("Not every column in '{list}' is captured by '{}'.", instance.name));
    let names = name_list(list).filter(|names| names.iter().all(is_captured)).ok_or_else(unknown)?;
    let is_listed = |column: &&CapturedColumn| names.iter().any(|name| same_name(name, &column.name));
    Ok(Some(instance.columns.iter().filter(is_listed).collect()))
}

impl Wrapper<'_> {
    fn items(&self, part: Part) -> String {
        let mut items = vec!["[__$start_lsn] AS [__CDC_STARTLSN]".to_owned()];
        items.extend((part == Part::AllChanges).then(|| "[__$seqval] AS [__CDC_SEQVAL]".into()));
        items.extend(self.columns.iter().map(|column| bracketed(&column.name)));
        items.push("CHOOSE([__$operation], 'D', 'I', 'UO', 'UN', 'M') AS [__CDC_OPERATION]".into());
        items.extend(self.flags.iter().map(|column| {
            let (ordinal, flag) = (column.ordinal, bracketed(&format!("{}_uflag", column.name)));
            format!("CASE [__$operation] WHEN 4 THEN sys.fn_cdc_is_bit_set({ordinal}, [__$update_mask]) END AS {flag}")
        }));
        items.join(",\n    ")
    }

    /// A time that capture has not reached gives a NULL bound, and so error 313.
    fn script(&self, name: &str, part: Part) -> String {
        let operator = if self.includes_end { "largest less than or equal" } else { "largest less than" };
        let newest = "sys.fn_cdc_map_lsn_to_time(sys.fn_cdc_get_max_lsn())";
        format!(
            "CREATE FUNCTION {name} (@start_time datetime, @end_time datetime, @row_filter_option nvarchar(30))
RETURNS TABLE AS RETURN
SELECT {items}
FROM cdc.{function}(
    CASE WHEN @start_time IS NULL THEN sys.fn_cdc_get_min_lsn(N'{instance}')
        WHEN @start_time <= {newest}
        THEN sys.fn_cdc_increment_lsn(sys.fn_cdc_map_time_to_lsn('{operator}', @start_time)) END,
    CASE WHEN @end_time IS NULL THEN sys.fn_cdc_get_max_lsn()
        WHEN @end_time <= {newest}
        THEN sys.fn_cdc_map_time_to_lsn('{operator}', @end_time) END,
    @row_filter_option)",
            name = bracketed(name),
            items = self.items(part),
            function = bracketed(&part.name(self.instance)),
            instance = self.instance.name.replace('\'', "''"),
        )
    }
}
