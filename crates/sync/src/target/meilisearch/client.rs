//! Meilisearch's HTTP API. It answers a write once it has queued a task, which may yet fail.

use std::time::Duration;

use rowtide_db::{Error, ErrorKind, Result, Stop};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use super::Settings;
use crate::target::http;

const TIMEOUT: Duration = Duration::from_secs(120);
/// Pauses between looks at a task grow from the first to the second.
const POLL: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

pub(super) struct Client {
    agent: Agent,
    server: String,
    key: Option<String>,
    key_variable: String,
    stop: Stop,
}

/// Why a request or its task has failed.
#[derive(Deserialize)]
pub(super) struct Failure {
    pub code: String,
    pub message: String,
    #[serde(default, rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Queued {
    task_uid: u64,
}

#[derive(Deserialize)]
struct Task {
    status: String,
    error: Option<Failure>,
}

impl Failure {
    pub fn is_due_to_a_document(&self) -> bool {
        let starts = ["invalid_document_", "missing_document_id", "invalid_vector", "malformed_payload"];
        starts.iter().any(|start| self.code.starts_with(start))
            || self.code.contains("fields_limit")
            || ["payload_too_large", "too_many_vectors"].contains(&&*self.code)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        // Such as a full disk or a full queue of tasks, which may pass.
        let kind = if failure.kind == "system" { ErrorKind::Unreachable } else { ErrorKind::Failed };
        Error::new(kind, format!("Meilisearch: {} ({})", failure.message, failure.code))
    }
}

impl Client {
    pub fn new(settings: &Settings, stop: &Stop) -> Client {
        Client {
            agent: http::agent(TIMEOUT),
            server: settings.server.clone(),
            key: settings.key.read(),
            key_variable: settings.key.variable.clone(),
            stop: stop.clone(),
        }
    }

    /// `None` if there is no such thing.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.call("GET", path, &[])? {
            Err(failure) if failure.code.ends_with("_not_found") => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    /// Posts a write, and waits for its task.
    pub fn write(&self, path: &str, body: &[u8]) -> Result<Result<(), Failure>> {
        let path = match self.call("POST", path, body)? {
            Ok(Queued { task_uid }) => format!("/tasks/{task_uid}"),
            Err(failure) => return Ok(Err(failure)),
        };
        let mut pause = POLL[0];
        while !self.stop.is_requested() {
            self.stop.sleep(pause);
            pause = (pause * 5 / 4).min(POLL[1]);
            match self.get::<Task>(&path)? {
                Some(Task { error: Some(failure), .. }) => return Ok(Err(failure)),
                Some(task) if task.status == "succeeded" => return Ok(Ok(())),
                Some(task) if task.status == "enqueued" || task.status == "processing" => {}
                _ => return Err(Error::new(ErrorKind::Busy, "someone has cancelled a task of the sync's")),
            }
        }
        Err(Error::new(ErrorKind::Interrupted, "the delivery was stopped"))
    }

    fn call<T: DeserializeOwned>(&self, method: &str, path: &str, body: &[u8]) -> Result<Result<T, Failure>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.server));
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let request = request.header("content-type", "application/json").body(body);
        let request = request.map_err(|_| Error::invalid("the Meilisearch key holds a control character"))?;
        let mut response = self.agent.run(request).map_err(|error| http::failure(&self.server, &error))?;
        let kind = match response.status().as_u16() {
            200..300 => return self.read(response).map(Ok),
            413 => {
                let message = "it is larger than a request may be".into();
                return Ok(Err(Failure { code: "payload_too_large".into(), message, kind: String::new() }));
            }
            401 | 403 => ErrorKind::Denied,
            408 | 429 | 500.. => ErrorKind::Unreachable,
            _ => return self.read(response).map(Err),
        };
        let error = Error::new(kind, format!("{} answers {}", self.server, http::describe(&mut response)));
        let fix = format!("set {} to a key that may use this index and the index rowtide", self.key_variable);
        Err(if kind == ErrorKind::Denied { error.fix(fix) } else { error })
    }

    fn read<T: DeserializeOwned>(&self, mut response: Response<Body>) -> Result<T> {
        let body = response.body_mut().read_to_vec().map_err(|error| http::failure(&self.server, &error))?;
        serde_json::from_slice(&body).map_err(|_| {
            Error::invalid(format!(
                "{} answers {}, and not as Meilisearch does",
                self.server,
                response.status()
            ))
            .fix("check the URL")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_of_the_machine_is_waited_out() {
        for (code, kind, is_transient) in
            [("no_space_left_on_device", "system", true), ("invalid_index_uid", "invalid_request", false)]
        {
            let failure = serde_json::json!({ "code": code, "type": kind, "message": "" });
            let failure: Failure = serde_json::from_value(failure).unwrap();
            assert_eq!(Error::from(failure).is_transient(), is_transient, "{code}");
        }
    }
}
