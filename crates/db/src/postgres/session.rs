use std::collections::{HashMap, HashSet};
use std::io::BufRead;
use std::ops::ControlFlow;
use std::time::Duration;

use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Statement};
use rowtide_model::Value;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::driver::Driver;
use super::settings::{Host, Settings};
use super::values;
use crate::tls::SslMode;
use crate::{Error, ErrorKind, Result, Sql, quote};

/// Settings that change how values print or parse, pinned wherever we turn values into text.
pub const DISPLAY_SETTINGS: [(&str, &str); 9] = [
    ("DateStyle", "ISO,MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("xmloption", "content"),
    ("array_nulls", "on"),
    ("quote_all_identifiers", "off"),
];

/// Limits meant for the application must not end our long scans, and nobody's function in `public`
/// may stand in for a built-in one.
const SESSION_SETTINGS: &str = "SET search_path = pg_catalog, pg_temp; SET statement_timeout = 0;
    SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0;
    SET default_transaction_isolation = 'read committed'; SET standard_conforming_strings = on;
    SET client_min_messages = error; SET jit = off;
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout';
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

/// A SQL connection to one server.
pub struct Session {
    driver: Driver,
    settings: Settings,
    prepared: HashMap<&'static str, Statement>,
    channels: HashSet<&'static str>,
    search_path: Vec<String>,
    version: u32,
    client_encoding: &'static str,
}

impl Session {
    /// Connects to the first host that will have us.
    pub(crate) fn connect(settings: &Settings) -> Result<Session> {
        let mut outcome = Err(Error::invalid("the URL names no host"));
        for host in &settings.hosts {
            let mut chosen = settings.clone();
            chosen.hosts = vec![host.clone()];
            if host.is_socket() {
                chosen.tls.mode = SslMode::Disable;
            }
            outcome = Session::log_in_in_time(&chosen, host).or_else(|error| {
                // As in libpq, `prefer` tries again in the clear if TLS is what the server objects to.
                let objects_to_tls = error.kind() == ErrorKind::Failed && error.sql_state().is_none()
                    || error.sql_state() == Some("28000");
                if chosen.tls.mode != SslMode::Prefer || !objects_to_tls {
                    return Err(error);
                }
                chosen.tls.mode = SslMode::Disable;
                Session::log_in_in_time(&chosen, host).map_err(|_| error)
            });
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map_err(|error| {
            let fix = match (error.kind(), error.sql_state()) {
                (ErrorKind::Unreachable, _) => "check the host and port, and that the server is running",
                (_, None) if error.cause().contains("TLS handshake") => {
                    "check sslmode and sslrootcert, and that the server has a certificate with this host's name"
                }
                (ErrorKind::Full, _) => "make room on the server",
                (_, Some("3D000")) => "check the database name",
                _ => settings.login_fix(),
            };
            error.context(format!("cannot connect to {settings}")).or_fix(fix)
        })
    }

    /// The driver's own limit ends with the TCP handshake, which even a frozen server's kernel answers.
    fn log_in_in_time(settings: &Settings, host: &Host) -> Result<Session> {
        let (limit, settings, host) = (settings.connect_timeout, settings.clone(), host.clone());
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::Builder::new().spawn(move || drop(sender.send(Session::log_in(&settings, &host))))?;
        receiver.recv_timeout(limit).unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unreachable, format!("timed out after {} s", limit.as_secs())))
        })
    }

    fn log_in(settings: &Settings, host: &Host) -> Result<Session> {
        let mut config = Client::configure();
        config
            .host(&host.name)
            .port(host.port)
            .user(&settings.user)
            .dbname(&settings.database)
            .application_name(&settings.application_name)
            .connect_timeout(settings.connect_timeout)
            .target_session_attrs(settings.target)
            .channel_binding(settings.channel_binding)
            .keepalives_idle(Duration::from_secs(15))
            .keepalives_interval(Duration::from_secs(5))
            .keepalives_retries(3)
            .ssl_mode(match settings.tls.mode {
                SslMode::Disable => postgres::config::SslMode::Disable,
                SslMode::Prefer => postgres::config::SslMode::Prefer,
                _ => postgres::config::SslMode::Require,
            });
        if let Some(password) = settings.password(host)? {
            config.password(password);
        }
        if let Some(options) = &settings.options {
            config.options(options);
        }
        let mut client = config.connect(MakeRustlsConnect::new(settings.tls.client_config()?))?;
        let facts =
            "SELECT pg_catalog.current_schemas(false), pg_catalog.current_setting('server_version_num'),
                            pg_catalog.getdatabaseencoding()";
        let facts = client.query_typed_one(facts, &[])?;
        let version = facts.try_get::<_, &str>(1)?.parse::<u32>().unwrap_or(0) / 10_000;
        if version < 15 {
            return Err(Error::invalid(format!(
                "the server is PostgreSQL {version}, and rowtide needs 15 or later"
            )));
        }
        let display = DISPLAY_SETTINGS.map(|(name, value)| format!("SET {name} = '{value}';")).concat();
        // A database with no encoding may hold any bytes, and would refuse to send those as UTF-8.
        let client_encoding = if facts.try_get::<_, &str>(2)? == "SQL_ASCII" { "SQL_ASCII" } else { "UTF8" };
        if !settings.is_stateless {
            client.batch_execute(&format!(
                "{display} {SESSION_SETTINGS}; SET client_encoding = '{client_encoding}'"
            ))?;
        }
        Ok(Session {
            driver: Driver::new(client),
            settings: settings.clone(),
            prepared: HashMap::new(),
            channels: HashSet::new(),
            search_path: facts.try_get(0)?,
            version,
            client_encoding,
        })
    }

    /// The driver's own client, for COPY.
    pub fn client(&mut self) -> &mut Client {
        self.driver.client()
    }

    /// Starts `work`, such as a COPY, on a thread, so that the caller can prepare the next. The session's
    /// next statement waits for it, and fails if it did.
    pub fn in_background(
        &mut self,
        work: impl FnOnce(&mut Client) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.driver.lend(work)
    }

    /// Whether work in the background is still running.
    pub fn is_busy(&self) -> bool {
        self.driver.is_busy()
    }

    /// The client, once work in the background has succeeded.
    pub fn settled_client(&mut self) -> Result<&mut Client> {
        self.driver.settle().map(|()| self.driver.client())
    }

    /// A function that cancels what this session is running, from any thread.
    pub fn canceller(&mut self) -> impl Fn() + Send + Sync + use<> {
        let (token, tls) = (self.client().cancel_token(), self.settings.tls.clone());
        // A cancel is only ever an attempt, and its caller goes on waiting for the statement.
        move || {
            let _ = tls.client_config().map(|config| token.cancel_query(MakeRustlsConnect::new(config)));
            // The driver does not wait for the server, and a late cancel would hit the next statement.
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    /// The settings that reach this very server again.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The schemas in which the role's own sessions look for a table.
    pub fn search_path(&self) -> &[String] {
        &self.search_path
    }

    /// The major version, such as 15.
    pub fn version(&self) -> u32 {
        self.version
    }

    pub(super) fn client_encoding(&self) -> &'static str {
        self.client_encoding
    }

    fn prepare(&mut self, sql: Sql) -> Result<Statement> {
        self.driver.settle()?;
        match sql {
            Sql::Built(text) => Ok(self.settled_client()?.prepare(text)?),
            Sql::Literal(text) => {
                if !self.prepared.contains_key(text) {
                    self.prepared.insert(text, self.driver.client().prepare(text)?);
                }
                Ok(self.prepared[text].clone())
            }
        }
    }

    fn run(&mut self, sql: Sql, params: &[Value]) -> Result<postgres::RowIter<'_>> {
        let params = params.iter().map(values::Param);
        if self.settings.is_stateless {
            let (Sql::Literal(text) | Sql::Built(text)) = sql;
            return Ok(self
                .settled_client()?
                .query_typed_raw(text, params.map(|param| (param, postgres::types::Type::UNKNOWN)))?);
        }
        let statement = self.prepare(sql)?;
        Ok(self.settled_client()?.query_raw(&statement, params)?)
    }

    pub(crate) fn execute(&mut self, sql: Sql, params: &[Value]) -> Result<u64> {
        let mut rows = self.run(sql, params)?;
        while rows.next()?.is_some() {}
        Ok(rows.rows_affected().unwrap_or(0))
    }

    pub(crate) fn query(&mut self, sql: Sql, params: &[Value]) -> Result<Vec<Vec<Value>>> {
        let rows = self.run(sql, params)?;
        let cells =
            |row: postgres::Row| (0..row.len()).map(|at| Ok(row.try_get::<_, values::Cell>(at)?.0)).collect();
        Ok(rows.map(cells).collect()?)
    }

    /// Text COPY gives every type in its own exact form, which casts to `text` do not.
    pub(crate) fn stream(
        &mut self,
        query: &str,
        visit: &mut dyn FnMut(Vec<Value>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let statement = self.settled_client()?.prepare(query)?;
        let mut lines = self.settled_client()?.copy_out(&format!("COPY ({query}) TO STDOUT"))?;
        let mut line = Vec::new();
        while lines.read_until(b'\n', &mut line)? > 0 {
            line.pop();
            let mut row = Vec::with_capacity(statement.columns().len());
            for (field, column) in line.split(|&byte| byte == b'\t').zip(statement.columns()) {
                row.push(values::from_copy_text(field, column.type_()));
            }
            if visit(row)?.is_break() {
                break;
            }
            line.clear();
        }
        Ok(())
    }

    pub(crate) fn wait(&mut self, channel: &'static str, timeout: Duration) -> Result<bool> {
        if self.channels.insert(channel) {
            self.settled_client()?.batch_execute(&format!("LISTEN {}", quote(channel)))?;
            return Ok(true);
        }
        let mut notifications = self.client().notifications();
        let mut is_woken = notifications.timeout_iter(timeout).next()?.is_some();
        while notifications.iter().next()?.is_some() {
            is_woken = true;
        }
        drop(notifications);
        if self.client().is_closed() {
            // This fails, and says why.
            self.client().check_connection()?;
        }
        Ok(is_woken)
    }
}
