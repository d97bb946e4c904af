//! A webhook's URL. Its options follow a `#`, since the query belongs to the receiver.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rowtide_db::{Error, Result, Stop};
use ureq::http::Uri;

use super::Webhook;
use crate::Job;
use crate::definition::Definition;
use crate::target::service::Service;
use crate::target::url::{Options, Secret};
use crate::target::{Target, http};

/// The least that Standard Webhooks allows.
const KEY_BYTES: usize = 24;

pub struct Settings {
    pub(super) url: Uri,
    pub(super) batch: usize,
    pub(super) attempts: u64,
    pub(super) timeout: Duration,
    secret: Secret,
}

impl Settings {
    pub fn parse(scheme: &str, rest: &str) -> Result<Settings> {
        let (place, mut options) = Options::split_off(rest, '#')?;
        if place.split(['/', '?']).next().is_some_and(|authority| authority.contains('@')) {
            return Err(Error::invalid("a webhook's URL is stored, so it may hold no login")
                .fix("have the receiver check each request's signature"));
        }
        let settings = Settings {
            url: http::parse_url(&format!("{scheme}://{place}"))?,
            batch: options.number("batch", 1..=100_000, 500)? as usize,
            attempts: options.number("attempts", 1..=1000, 8)?,
            timeout: Duration::from_secs(options.number("timeout", 1..=3600, 30)?),
            secret: options.secret("ROWTIDE_WEBHOOK_SECRET", None)?,
        };
        options.finish().map(|()| settings)
    }

    /// There are several while one takes over from another.
    pub(super) fn keys(&self) -> Result<Vec<Vec<u8>>> {
        let (variable, secrets) = (&self.secret.variable, self.secret.read().unwrap_or_default());
        let key = |secret: &str| {
            BASE64_STANDARD
                .decode(secret.trim_start_matches("whsec_"))
                .ok()
                .filter(|key| key.len() >= KEY_BYTES)
        };
        let keys: Option<Vec<_>> = secrets.split_whitespace().map(key).collect();
        keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
            Error::invalid(format!(
                "{variable} must hold the webhook's secret: {KEY_BYTES} bytes or more, in Base64"
            ))
            .fix(format!(
                "export {variable}=whsec_$(openssl rand -base64 32), and give the receiver the same"
            ))
        })
    }
}

impl Service for Settings {
    fn label(&self) -> &'static str {
        "webhook"
    }

    fn check(&self, _: &Definition) -> Result<()> {
        self.keys().map(drop)
    }

    fn open(&self, job: &Job, stop: &Stop) -> Result<Box<dyn Target>> {
        Ok(Box::new(Webhook::open(self, job, stop)?))
    }
}

impl fmt::Display for Settings {
    /// A query may hold a token, and yet tells one receiver from another.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url.to_string();
        match url.split_once('?') {
            Some((place, query)) => {
                write!(f, "{place}?…{}", hex::encode(&crate::target::event::digest(query.as_bytes())[..4]))
            }
            None => f.write_str(&url),
        }
    }
}
