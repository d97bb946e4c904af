//! Whose a target's table and its rows are. A database keeps, for each table, the sync that fills it and
//! how many of its rows that sync wrote.
//!
//! The count costs nothing to keep, and shows a reload whether anyone else has added rows.

use rowtide_db::{Error, Result};
use rowtide_model::TableName;
use sha2::{Digest, Sha256};

use super::Sweep;

/// Tells a table's helper tables from others', in few characters.
pub(super) fn tag(schema: &str, table: &str) -> String {
    hex::encode(&Sha256::digest(format!("{schema}\0{table}"))[..8])
}

/// A sync's wish to fill the table `name` from the table `source`.
pub(super) struct Filling<'a> {
    pub sync: &'a str,
    pub name: &'a TableName,
    pub source: &'a TableName,
}

impl Filling<'_> {
    /// Whether the table passes to the sync now; fails if it is in use. `owner` is the recorded sync and
    /// source, and `is_there` says whether the table or a load of it exists.
    pub fn takes_over(
        &self,
        owner: Option<(String, String)>,
        is_there: bool,
        sweep: Sweep,
        has_rows: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let name = self.name;
        let cause = match owner {
            Some((sync, source)) if sync == self.sync && source == self.source.to_string() => {
                return Ok(false);
            }
            _ if sweep == Sweep::Everything => return Ok(true),
            Some((sync, source)) if is_there => format!("is filled from {source} by the sync {sync}"),
            _ if has_rows()? => "holds rows that this sync did not write".into(),
            _ => return Ok(true),
        };
        Err(Error::invalid(format!("the target's {name} {cause}"))
            .fix("choose another name with --schema or --rename, or replace its rows with --reload"))
    }

    pub fn lost(&self) -> Error {
        Error::invalid(format!("another sync has taken over the target's {}", self.name))
            .fix(format!("run `rowtide sync remove {} {}`", self.sync, self.source))
    }

    /// For rows that a load would remove, when the table has `all` rows and the sync wrote `own`.
    pub fn doubt(&self, own: i64, all: i64) -> Error {
        let Filling { sync, name, source } = self;
        Error::invalid(format!(
            "the target's {name} holds {all} rows, but the sync wrote {own}: it cannot tell rows that it did not write \
             from rows that the source has deleted"
        ))
        .fix(format!("to remove every row that the source lacks, run `rowtide sync reload {sync} {source}`"))
    }
}
