//! The targets that are no databases, by the schemes of their URLs.

use std::fmt;
use std::sync::Arc;

use rowtide_db::{Error, Result, Stop};
use rowtide_model::TableName;

use super::{Nature, Target, meilisearch, webhook};
use crate::Job;
use crate::definition::Definition;

/// A parsed URL. It prints as where the service is, with no login or option.
pub(super) trait Service: fmt::Display + Send + Sync {
    /// A word to name a sync by.
    fn label(&self) -> &'static str;

    fn nature(&self) -> Nature {
        Nature::Stream
    }

    /// Whether its times are counts of microseconds.
    fn has_coarse_times(&self) -> bool {
        false
    }

    /// What the service calls a table.
    fn name_of(&self, table: &TableName) -> String {
        table.to_string()
    }

    /// Refuses a sync that could not run, before anything is enabled or stored.
    fn check(&self, definition: &Definition) -> Result<()>;

    fn open(&self, job: &Job, stop: &Stop) -> Result<Box<dyn Target>>;
}

/// The service and the URL to store for it, or `None` if the scheme is no service's.
pub(super) fn parse(url: &str) -> Result<Option<(Arc<dyn Service>, String)>> {
    let Some((scheme, rest)) = url.split_once("://") else { return Ok(None) };
    let scheme = scheme.to_ascii_lowercase();
    let (family, transport) = scheme.split_once('+').unwrap_or((&scheme, ""));
    let service: Arc<dyn Service> = match (family, transport) {
        ("http" | "https", "") => {
            return Ok(Some((Arc::new(webhook::Settings::parse(&scheme, rest)?), url.into())));
        }
        ("meilisearch", "http" | "https") => Arc::new(meilisearch::Settings::parse(transport, rest)?),
        ("meilisearch", _) => return Err(misspelt("meilisearch+http:// or meilisearch+https://")),
        #[cfg(feature = "kafka")]
        ("kafka", "") => Arc::new(super::kafka::Settings::parse(rest)?),
        #[cfg(feature = "delta")]
        ("delta", "file" | "s3") => {
            let settings = super::delta::Settings::parse(transport, rest)?;
            let url = settings.url();
            return Ok(Some((Arc::new(settings), url)));
        }
        ("kafka", _) if !cfg!(feature = "kafka") => return Err(not_built("kafka")),
        ("delta", _) if !cfg!(feature = "delta") => return Err(not_built("delta")),
        ("kafka", _) => return Err(misspelt("kafka://")),
        ("delta" | "s3", _) => return Err(misspelt("delta+file:// or delta+s3://")),
        _ => return Ok(None),
    };
    Ok(Some((service, rowtide_db::without_password(url))))
}

fn misspelt(schemes: &str) -> Error {
    Error::invalid("the URL has a scheme that rowtide does not know").fix(format!("start it with {schemes}"))
}

fn not_built(feature: &str) -> Error {
    Error::invalid(format!("this rowtide was built without the feature {feature}")).fix(format!(
        "run `cargo install --locked --path crates/rowtide --features {feature}`; `--features full` has every target"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_without_a_target_says_how_to_get_it() {
        for (feature, url, is_built) in [
            ("kafka", "kafka://localhost", cfg!(feature = "kafka")),
            ("delta", "delta+file:///lake", cfg!(feature = "delta")),
        ] {
            let advice = not_built(feature).to_string();
            assert!(
                advice
                    .contains(&format!("cargo install --locked --path crates/rowtide --features {feature}"))
            );
            assert_eq!(parse(url).err().map(|error| error.to_string()), (!is_built).then_some(advice));
        }
    }
}
