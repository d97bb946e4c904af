//! The JSON in which definitions and checkpoints are stored.

use rowtide_db::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn write(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only strings as keys")
}

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::failed(format!("a sync's stored state is damaged: {error}")))
}
