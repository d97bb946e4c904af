//! `sp_describe_undeclared_parameters`, which ODBC asks before it binds a NULL.

use rowtide_model::tsql::{Sink, SqlType, SqlValue};

use super::Frame;
use crate::Session;
use crate::bind::Binder;
use crate::error::{Error, Result};
use crate::syntax::{self, StatementKind};
use crate::system::{self, Sizes};
use crate::types::{self, Family, family};

const MAX_PARAMETERS: usize = 2100;

const COLUMNS: &str = "
    parameter_ordinal int, name sysname, suggested_system_type_id int,
    suggested_system_type_name sysname, suggested_max_length smallint, suggested_precision tinyint,
    suggested_scale tinyint, suggested_user_type_id int, suggested_user_type_database sysname,
    suggested_user_type_schema sysname, suggested_user_type_name sysname,
    suggested_assembly_qualified_type_name sysname, suggested_xml_collection_id int,
    suggested_xml_collection_database sysname, suggested_xml_collection_schema sysname,
    suggested_xml_collection_name sysname, suggested_is_xml_document bit,
    suggested_is_case_sensitive bit, suggested_is_fixed_length_clr_type bit, suggested_is_input bit,
    suggested_is_output bit, formal_parameter_name sysname, suggested_tds_type_id int,
    suggested_tds_length int";

impl Session {
    /// Each parameter is bound as a bare `NULL`, which takes the type of whatever it meets.
    pub(super) fn describe_parameters(&mut self, text: &str, sink: &mut dyn Sink) -> Result<()> {
        let names = syntax::undeclared_variables(text)?;
        if names.len() > MAX_PARAMETERS {
            return Err(Error::new(
                8003,
                "The request has too many parameters. The server supports a maximum of 2100 parameters.",
            ));
        }
        let declared: Vec<_> = names.iter().map(|name| format!("{name} int")).collect();
        let program = self.server.programs().parse(&declared.join(", "), text)?;
        let (types, _) = self.in_frame(Frame::new(program.clone(), Vec::new(), None), |session| {
            session.as_statement(|session| {
                let data = program.statements.iter().filter_map(|statement| {
                    if let StatementKind::Data(data) = &statement.kind { Some(&**data) } else { None }
                });
                Binder::new(session).parameter_types(data, names.len())
            })
        })?;
        let row = |((name, sql_type), ordinal): ((&String, Option<SqlType>), i32)| {
            let unknown = || {
                Error::new(
                    11506,
                    format!("The type for parameter '{name}' cannot be deduced in this context."),
                )
            };
            Ok(description(ordinal, name, sql_type.ok_or_else(unknown)?))
        };
        let rows = names.iter().zip(types).zip(1..).map(row).collect::<Result<_>>()?;
        self.send_rows(&system::columns(COLUMNS), rows, sink)
    }
}

fn description(ordinal: i32, name: &str, sql_type: SqlType) -> Vec<SqlValue> {
    let Sizes { bytes: size, precision, scale, .. } = Sizes::of(sql_type);
    let system_id = types::system_type_id(sql_type);
    let wire_id = match family(sql_type) {
        Family::Integer => 38,
        Family::Bit => 104,
        Family::Float => 109,
        _ if types::is_money(sql_type) => 110,
        _ if types::is_old_datetime(sql_type) => 111,
        _ => system_id,
    };
    let mut row: Vec<SqlValue> =
        vec![ordinal.into(), name.into(), system_id.into(), sql_type.to_string().into(), size.into()];
    row.extend([precision, scale].map(|number| i32::from(number).into()));
    row.resize(16, SqlValue::Null);
    row.extend([false, false, false, true, false].map(Into::into));
    row.extend([SqlValue::Null, wire_id.into(), (if size < 0 { 65535 } else { size }).into()]);
    row
}
