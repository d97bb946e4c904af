//! An idempotent producer, whose messages reach each partition in order and with no gap.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientContext, Message as _};
use rowtide_db::{Error, ErrorKind, Result, Stop};

use super::Settings;

const ID_HEADER: &str = "__rowtide.id";
/// A cluster that takes nothing for this long counts as unreachable.
const PATIENCE: Duration = Duration::from_secs(30);
/// A topic that the cluster makes on demand is there by then.
const TOPIC_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(2);
const POLL_EVERY_MESSAGES: u64 = 256;

pub(super) struct Producer {
    client: BaseProducer<Reports>,
    cluster: String,
    sent: u64,
    stop: Stop,
}

pub(super) struct Message<'a> {
    pub topic: &'a str,
    /// By default, the key's.
    pub partition: Option<i32>,
    pub id: &'a str,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// What the client's threads have told.
#[derive(Default)]
struct Reports {
    acknowledged: AtomicU64,
    troubles: Mutex<Troubles>,
}

#[derive(Default)]
struct Troubles {
    /// What the client has given up on.
    failure: Option<Error>,
    /// What it is trying to get past.
    hindrance: String,
    is_cluster_down: bool,
    /// Of the largest message in a batch that the broker found too large.
    oversize: usize,
}

impl Producer {
    pub fn open(settings: &Settings, stop: &Stop) -> Result<Producer> {
        let client =
            settings.client_config()?.create_with_context(Reports::default()).map_err(misconfigured)?;
        Ok(Producer { client, cluster: settings.to_string(), sent: 0, stop: stop.clone() })
    }

    /// How many the topic has. Asking makes the topic, if the cluster allows that.
    pub fn partitions(&self, topic: &str) -> Result<i32> {
        let (start, mut timeout) = (Instant::now(), Duration::from_millis(500));
        loop {
            let metadata = self.client.client().fetch_metadata(Some(topic), timeout);
            let found = metadata.as_ref().ok().and_then(|metadata| metadata.topics().first());
            let code = match found.map(|found| (found.error(), found.partitions().len())) {
                Some((None, partitions @ 1..)) => return Ok(partitions as i32),
                other => other.and_then(|(code, _)| code).map(Code::from),
            };
            self.serve(timeout / 10)?;
            let is_over = start.elapsed() > TOPIC_PATIENCE;
            match code {
                Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) if !is_over => {}
                Some(code) => return Err(refused(code, topic)),
                None if is_over || self.reports().troubles().is_cluster_down => {
                    return Err(self.unreachable());
                }
                None => timeout *= 2,
            }
        }
    }

    /// Queues the message.
    pub fn send(&mut self, message: &Message) -> Result<()> {
        let headers =
            OwnedHeaders::new_with_capacity(1).insert(Header { key: ID_HEADER, value: Some(message.id) });
        let mut record = BaseRecord::to(message.topic).key(message.key).headers(headers);
        (record.partition, record.payload) = (message.partition, message.value);
        while let Err((error, unsent)) = self.client.send(record) {
            record = unsent;
            if error.rdkafka_error_code() != Some(Code::QueueFull) {
                self.serve(POLL)?;
                return Err(refused(error.rdkafka_error_code().unwrap_or(Code::Fail), message.topic));
            }
            self.await_acknowledgements(self.acknowledged() + 1)?;
        }
        self.sent += 1;
        if self.sent.is_multiple_of(POLL_EVERY_MESSAGES) { self.serve(Duration::ZERO) } else { Ok(()) }
    }

    /// Waits until all replicas that are in sync have every message.
    pub fn flush(&self) -> Result<()> {
        self.await_acknowledgements(self.sent)
    }

    fn await_acknowledgements(&self, count: u64) -> Result<()> {
        let mut progress = (self.acknowledged(), Instant::now());
        while progress.0 < count {
            self.serve(POLL)?;
            if self.acknowledged() > progress.0 {
                progress = (self.acknowledged(), Instant::now());
            } else if progress.1.elapsed() > PATIENCE {
                return Err(self.unreachable());
            }
        }
        Ok(())
    }

    /// Takes in the client's reports.
    fn serve(&self, duration: Duration) -> Result<()> {
        self.client.poll(duration);
        let has_failed = self.reports().troubles().failure.is_some();
        if has_failed {
            // The report that says most may follow the first.
            self.client.poll(100 * POLL);
        }
        match self.reports().troubles().failure.clone() {
            Some(failure) => Err(failure),
            None if self.stop.is_requested() => {
                Err(Error::new(ErrorKind::Interrupted, "the delivery was stopped"))
            }
            None => Ok(()),
        }
    }

    fn acknowledged(&self) -> u64 {
        self.reports().acknowledged.load(Ordering::Relaxed)
    }

    fn reports(&self) -> &Reports {
        self.client.context()
    }

    fn unreachable(&self) -> Error {
        let hindrance = match &*self.reports().troubles().hindrance {
            "" => "it does not answer".into(),
            hindrance => hindrance.to_owned(),
        };
        Error::new(ErrorKind::Unreachable, format!("cannot reach {}: {hindrance}", self.cluster))
    }
}

impl Reports {
    fn troubles(&self) -> MutexGuard<'_, Troubles> {
        self.troubles.lock().expect("no holder panics")
    }
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut troubles = self.troubles();
        let failure = |kind| Error::new(kind, format!("Kafka: {reason}"));
        let failure = match error.rdkafka_error_code() {
            Some(Code::Authentication) if is_cut_off(reason) => return troubles.hindrance = reason.into(),
            Some(Code::Authentication | Code::SaslAuthenticationFailed) => {
                failure(ErrorKind::Denied).fix("check the user, the password and sasl.mechanism")
            }
            Some(Code::SSL) => failure(ErrorKind::Denied).fix("check security.protocol and ssl.ca.location"),
            Some(Code::ClusterAuthorizationFailed) => failure(ErrorKind::Denied).fix("grant IdempotentWrite"),
            // A new producer can go on from the checkpoint.
            Some(Code::Fatal | Code::GaplessGuarantee) => failure(ErrorKind::Unreachable),
            Some(Code::AllBrokersDown) => return troubles.is_cluster_down = true,
            _ => return troubles.hindrance = reason.into(),
        };
        troubles.failure.get_or_insert(failure);
    }
}

/// The client reports a login as failed also if the broker went away in the middle of it.
fn is_cut_off(reason: &str) -> bool {
    ["Local: Broker transport failure", "Local: Timed out"].iter().any(|sign| reason.contains(sign))
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        let Err((error, message)) = result else {
            self.acknowledged.fetch_add(1, Ordering::Relaxed);
            return;
        };
        let (code, mut troubles) = (error.rdkafka_error_code().unwrap_or(Code::Fail), self.troubles());
        let size = message.payload().map_or(0, <[u8]>::len);
        if code == Code::MessageSizeTooLarge && size > troubles.oversize {
            let key: serde_json::Value =
                serde_json::from_slice(message.key().unwrap_or_default()).unwrap_or_default();
            let context =
                format!("a message of {size} bytes, with the key {}", key.get("payload").unwrap_or(&key));
            (troubles.oversize, troubles.failure) =
                (size, Some(refused(code, message.topic()).context(context)));
        } else if troubles.failure.as_ref().is_none_or(Error::is_transient) {
            troubles.failure = Some(refused(code, message.topic()));
        }
    }
}

fn refused(code: Code, topic: &str) -> Error {
    let error = |kind| Error::new(kind, format!("Kafka refuses the topic {topic}: {code}"));
    match code {
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            error(ErrorKind::Denied).fix("grant the user Write and Describe on it")
        }
        Code::UnknownTopic | Code::UnknownTopicOrPartition => {
            error(ErrorKind::Invalid).fix("create the topic")
        }
        Code::InvalidTopic => error(ErrorKind::Invalid).fix("give the table another name with --rename"),
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => error(ErrorKind::Invalid)
            .fix("raise the topic's max.message.bytes, or set message.max.bytes in the URL to that limit"),
        Code::InvalidRecord | Code::PolicyViolation | Code::UnsupportedCompressionType => {
            error(ErrorKind::Invalid)
        }
        _ => error(ErrorKind::Unreachable),
    }
}

pub(super) fn misconfigured(error: KafkaError) -> Error {
    // The whole error would repeat the value, which may be the password.
    let cause = match error {
        KafkaError::ClientConfig(_, description, ..) => description,
        other => other.to_string(),
    };
    Error::invalid(format!("Kafka's client refuses the URL's options: {cause}"))
}
