//! A task's JSON as a procedure's arguments. Numbers keep every digit.

use std::collections::BTreeMap;

use rowtide_db::{Error, Result};
use serde_json::value::RawValue;

pub(super) struct Argument<'a> {
    /// Without an `@`. `None` if the task has an array.
    pub name: Option<String>,
    pub json: &'a RawValue,
}

pub(super) fn parse(args: &str) -> Result<Vec<Argument<'_>>> {
    let named =
        |(name, json): (String, _)| Argument { name: Some(name.trim_start_matches('@').into()), json };
    let parsed = match args.trim_start().starts_with('[') {
        true => serde_json::from_str::<Vec<_>>(args)
            .map(|all| all.into_iter().map(|json| Argument { name: None, json }).collect()),
        false => serde_json::from_str::<BTreeMap<_, _>>(args).map(|all| all.into_iter().map(named).collect()),
    };
    parsed.map_err(bad)
}

/// A string's content, or else the JSON itself. `None` is `null`.
pub(super) fn text(json: &RawValue) -> Result<Option<String>> {
    match json.get() {
        "null" => Ok(None),
        string if string.starts_with('"') => serde_json::from_str(string).map_err(bad),
        other => Ok(Some(other.into())),
    }
}

pub(super) fn bad(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("bad arguments: {cause}"))
}
