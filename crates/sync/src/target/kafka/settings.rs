//! A Kafka cluster's URL: `kafka://[USER[:PASSWORD]@]BROKER[,BROKER…][/PREFIX][?OPTIONS]`.

use std::fmt;

use rdkafka::ClientConfig;
use rowtide_db::{Error, Result, Stop};
use rowtide_model::TableName;
use rowtide_sqlserver::Url;

use super::Kafka;
use crate::Job;
use crate::definition::Definition;
use crate::target::Target;
use crate::target::service::Service;
use crate::target::url::{Login, Options, Secret, plain_name};

/// The client's properties that a URL may set. None of them weakens the guarantee or loads code.
const PROPERTIES: [&str; 7] = [
    "security.protocol",
    "sasl.mechanism",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "compression.type",
    "client.id",
];

#[derive(Clone)]
pub struct Settings {
    brokers: String,
    user: String,
    password: Secret,
    properties: Vec<(&'static str, String)>,
    pub(super) prefix: String,
    /// The source's name, if that is a SQL Server. Its topics have it after the prefix.
    pub(super) server_database: Option<String>,
    pub(super) has_schemas: bool,
    pub(super) has_tombstones: bool,
    pub(super) message_bytes: u64,
}

impl Settings {
    pub fn parse(rest: &str) -> Result<Settings> {
        let (place, mut options) = Options::split_off(rest, '?')?;
        let (login, place) = Login::split_off(place)?;
        let (brokers, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = Some(prefix.trim_end_matches('/')).filter(|it| !it.is_empty()).unwrap_or("rowtide");
        if brokers.split(',').any(|broker| broker.is_empty() || broker.starts_with(':')) {
            return Err(Error::invalid("the URL lacks a broker's host").fix("give kafka://HOST:PORT/PREFIX"));
        }
        if plain_name(prefix, "._-") != prefix {
            return Err(Error::invalid(
                "a topic prefix may hold only ASCII letters, digits, '.', '_' and '-'",
            ));
        }
        let settings = Settings {
            brokers: brokers.into(),
            user: login.user,
            prefix: prefix.into(),
            server_database: None,
            has_schemas: flag(&mut options, "schemas")?,
            has_tombstones: flag(&mut options, "tombstones")?,
            message_bytes: options.number("message.max.bytes", 1000..=100_000_000, 1_000_000)?,
            password: options.secret("ROWTIDE_KAFKA_PASSWORD", login.password)?,
            properties: PROPERTIES.into_iter().filter_map(|name| Some((name, options.text(name)?))).collect(),
        };
        options.finish().map(|()| settings)
    }

    /// For a sync that reads this SQL Server, if any.
    pub(super) fn reading(&self, server: Option<&Url>) -> Settings {
        Settings { server_database: server.map(|server| server.database().into()), ..self.clone() }
    }

    pub(super) fn client_config(&self) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "rowtide")
            .set("enable.idempotence", "true")
            // No message may arrive after an earlier one has failed. So none times out: we give up all at once.
            .set("enable.gapless.guarantee", "true")
            .set("message.timeout.ms", "0")
            // As in Java, so a key has the partition that Debezium gave it.
            .set("partitioner", "murmur2_random")
            .set("compression.type", "lz4")
            .set("linger.ms", "2")
            .set("message.max.bytes", self.message_bytes.to_string())
            .set("queue.buffering.max.kbytes", (self.message_bytes / 500).max(32 << 10).to_string())
            .set("enable.metrics.push", "false");
        if !self.user.is_empty() {
            let password = self.password.read().ok_or_else(|| {
                Error::invalid(format!("there is no Kafka password for {}", self.user))
                    .fix(format!("set {}", self.password.variable))
            })?;
            config.set("security.protocol", "sasl_ssl").set("sasl.mechanism", "PLAIN");
            config.set("sasl.username", &self.user).set("sasl.password", password);
        }
        for (name, value) in &self.properties {
            config.set(
                *name,
                if *name == "sasl.mechanism" { value.to_ascii_uppercase() } else { value.clone() },
            );
        }
        Ok(config)
    }
}

/// It is on unless turned off.
fn flag(options: &mut Options, name: &'static str) -> Result<bool> {
    let parse = |text: String| text.to_ascii_lowercase().parse();
    let flag = options.text(name).map_or(Ok(true), parse);
    flag.map_err(|_| Error::invalid(format!("the option {name} must be true or false")))
}

impl Service for Settings {
    fn label(&self) -> &'static str {
        "kafka"
    }

    fn name_of(&self, table: &TableName) -> String {
        let database = self.server_database.as_ref().map_or(String::new(), |name| format!("{name}."));
        plain_name(&format!("{}.{database}{}.{}", self.prefix, table.schema, table.table), "._-")
    }

    fn check(&self, _: &Definition) -> Result<()> {
        self.client_config()?.create_native_config().map(drop).map_err(super::producer::misconfigured)
    }

    fn open(&self, job: &Job, stop: &Stop) -> Result<Box<dyn Target>> {
        Ok(Box::new(Kafka::open(self, job, stop)?))
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{}/{}", self.brokers, self.prefix)
    }
}
