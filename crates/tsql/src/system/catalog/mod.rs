//! SQL Server's catalog views, functions and procedures.
//!
//! All are made from one list of [`objects`], anew for each statement. Views whose names start with
//! `rowtide_` are what a function reads when its argument depends on a row.

pub(super) mod functions;
pub(super) mod indexes;
pub(super) mod information_schema;
pub(crate) mod objects;
pub(super) mod odbc;
pub(super) mod server;
pub(super) mod sizes;
pub(super) mod tables;

use rowtide_model::tsql::{SqlType, SqlValue};

use super::Given;
use super::declare::sql_type;
use crate::error::{Error, Result};
use crate::syntax::same_name;

/// Checks the property that a call names, if it is a literal, and gives its type. SQL Server has
/// `sql_variant` for this. It also answers an unknown property with NULL, which here could pass for
/// the value of one that we lack.
pub(super) fn property_type(function: &str, constants: &[Option<SqlValue>]) -> Result<Option<SqlType>> {
    let known: Vec<(&str, &str)> = match function {
        "serverproperty" => server::SERVER_PROPERTIES.iter().map(|(name, own, _)| (*name, *own)).collect(),
        "databasepropertyex" => {
            server::DATABASE_PROPERTIES.iter().map(|(name, own, _)| (*name, *own)).collect()
        }
        "objectproperty" | "objectpropertyex" => {
            functions::OBJECT_PROPERTIES.map(|name| (name, "int")).into()
        }
        "columnproperty" => functions::COLUMN_PROPERTIES.map(|name| (name, "int")).into(),
        _ => return Ok(None),
    };
    let Some(asked) = constants.last().and_then(|constant| constant.as_ref()?.name()) else {
        return Ok(None);
    };
    let found = known.into_iter().find(|(name, _)| same_name(name, asked));
    found.map(|(_, own)| Some(sql_type(own))).ok_or_else(|| unknown_property(asked))
}

fn unknown_property(name: &str) -> Error {
    Error::unsupported(format_args!("the property '{name}'"))
}
