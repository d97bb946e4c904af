//! One request, signed as <https://www.standardwebhooks.com> has it, and its repetitions.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use rowtide_db::{Backoff, Error, ErrorKind, Result, Stop};
use sha2::Sha256;
use ureq::http::{Response, Uri};
use ureq::{Agent, Body};

use super::{Event, Settings};
use crate::target::event::digest;
use crate::target::http;

const LONGEST_PAUSE: Duration = Duration::from_hours(1);

pub(super) struct Endpoint {
    agent: Agent,
    url: Uri,
    name: String,
    signers: Vec<Hmac<Sha256>>,
    attempts: u64,
    stop: Stop,
}

/// An answer that may be due to the batch, with its status.
pub(super) enum Answer {
    Taken,
    TooLarge(String),
    Refused(String),
    /// Status 500.
    Failed(String),
}

impl Endpoint {
    pub fn new(settings: &Settings, stop: &Stop) -> Result<Endpoint> {
        let signer = |key: &Vec<u8>| Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Ok(Endpoint {
            agent: http::agent(settings.timeout),
            url: settings.url.clone(),
            name: settings.to_string(),
            signers: settings.keys()?.iter().map(signer).collect(),
            attempts: settings.attempts,
            stop: stop.clone(),
        })
    }

    /// Repeats the request while the receiver is unavailable and, if it is to `insist`, while that fails.
    pub fn post(&self, batch: &[Event], insist: bool) -> Result<Answer> {
        let (id, body) = message(batch);
        let (mut backoff, mut attempts) = (Backoff::default(), 0);
        while !self.stop.is_requested() {
            attempts += 1;
            let outcome = match self.request(&id, &body) {
                Ok(mut response) => {
                    let outcome = self.judge(&mut response);
                    self.stop.sleep(retry_after(&response).unwrap_or_default().min(LONGEST_PAUSE));
                    outcome
                }
                // Nothing has arrived, so the sync's own pauses will do.
                Err(error) if is_down(&error) => return Err(http::failure(&self.name, &error)),
                Err(error) => Err(http::failure(&self.name, &error)),
            };
            let may_pass = match &outcome {
                Ok(answer) => insist && matches!(answer, Answer::Failed(_)),
                Err(error) => error.is_transient(),
            };
            if !may_pass || attempts == self.attempts {
                return outcome;
            }
            backoff.pause(&self.stop);
        }
        Err(Error::new(ErrorKind::Interrupted, "the delivery was stopped"))
    }

    fn request(&self, id: &str, body: &[u8]) -> Result<Response<Body>, ureq::Error> {
        let now = Timestamp::now().as_second();
        let sign = |signer: &Hmac<Sha256>| {
            let signature = signer.clone().chain_update(format!("{id}.{now}.")).chain_update(body).finalize();
            format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()))
        };
        let request = self.agent.post(&self.url).content_type("application/json");
        request
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", self.signers.iter().map(sign).collect::<Vec<_>>().join(" "))
            .send(body)
    }

    fn judge(&self, response: &mut Response<Body>) -> Result<Answer> {
        let answer = http::describe(response);
        let error = |kind| Error::new(kind, format!("{} answers {answer}", self.name));
        match response.status().as_u16() {
            200..300 => Ok(Answer::Taken),
            413 => Ok(Answer::TooLarge(answer)),
            400 | 409 | 422 => Ok(Answer::Refused(answer)),
            500 => Ok(Answer::Failed(answer)),
            // A proxy answers 404 while the receiver is being deployed.
            404 | 408 | 425 | 429 | 502.. => Err(error(ErrorKind::Unreachable)),
            410 => Err(error(ErrorKind::Invalid).fix("the receiver wants no more: remove the sync")),
            401 | 403 => Err(error(ErrorKind::Denied).fix("check that the receiver has the same secret")),
            _ => {
                Err(error(ErrorKind::Invalid)
                    .fix("give the URL that takes the POST; no redirect is followed"))
            }
        }
    }
}

/// The id, which follows from those of the events, and the body.
fn message(batch: &[Event]) -> (String, Vec<u8>) {
    let now = Timestamp::now();
    let mut body = format!(r#"{{"type":"rowtide.changes","timestamp":"{now:.6}","data":["#).into_bytes();
    body.extend(batch.iter().map(|event| event.json.trim_ascii_end()).collect::<Vec<_>>().join(&b','));
    body.extend(b"]}");
    // No empty batch may pass for a repetition of another.
    let ids = if batch.is_empty() { now.to_string() } else { batch.iter().map(|event| &*event.id).collect() };
    (format!("msg_{}", hex::encode(digest(ids.as_bytes()))), body)
}

fn is_down(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => error.kind() == std::io::ErrorKind::ConnectionRefused,
        other => matches!(other, ureq::Error::HostNotFound | ureq::Error::ConnectionFailed),
    }
}

/// It gives seconds or a date.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let text = response.headers().get("retry-after")?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    time.duration_since(Timestamp::now()).try_into().ok()
}
