//! Built-in table functions.

use std::sync::Arc;

use rowtide_model::tsql::{SqlType, SqlValue};

use crate::catalog::Column;
use crate::error::Error;
use crate::extension::{Relation, RelationBody};
use crate::types::NVARCHAR_MAX;

pub fn find(name: &str) -> Option<Relation> {
    name.eq_ignore_ascii_case("string_split").then(|| Relation {
        columns: vec![Column::computed("value", NVARCHAR_MAX)],
        parameters: vec![NVARCHAR_MAX, SqlType::SYSNAME],
        body: RelationBody::Rows(Arc::new(|_, args| match args {
            [SqlValue::Text(text), SqlValue::Text(separator)] if separator.chars().count() == 1 => {
                Ok(text.split(separator).map(|part| vec![part.into()]).collect())
            }
            [SqlValue::Null, _] => Ok(Vec::new()),
            _ => Err(Error::new(
                214,
                "Procedure expects parameter 'separator' of type 'nchar(1)/nvarchar(1)'.",
            )),
        })),
    })
}
