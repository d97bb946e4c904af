//! Connection settings by libpq's rules: the URL first, then `PG*` variables, then defaults.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::config::{ChannelBinding, TargetSessionAttrs};

use super::passfile;
use crate::tls::{SslMode, TlsSettings};
use crate::{Error, Result};

/// The keywords that we take, each with its variable.
const KEYWORDS: [(&str, &str); 15] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// Variables with which libpq would choose the server. They may be ignored only if the URL chooses it.
const OTHER_SERVERS: [&str; 2] = ["PGSERVICE", "PGHOSTADDR"];
/// Variables with which libpq would refuse some servers.
const OTHER_CHECKS: [&str; 4] = ["PGSSLCRL", "PGSSLCRLDIR", "PGREQUIREAUTH", "PGREQUIREPEER"];

/// How to reach and log in to one database. It prints without its password.
#[derive(Clone)]
pub struct Settings {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) database: String,
    pub(super) options: Option<String>,
    pub(super) application_name: String,
    pub(crate) connect_timeout: Duration,
    pub(super) target: TargetSessionAttrs,
    pub(super) channel_binding: ChannelBinding,
    pub(super) tls: TlsSettings,
    /// See [`crate::Location::stateless`].
    pub(crate) is_stateless: bool,
    password: Option<String>,
    passfile: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub name: String,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

impl Settings {
    /// Reads what follows `postgres://`, looking variables up with `variable`.
    pub(crate) fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Settings> {
        let mut given = split_url(url)?;
        let is_chosen = given.contains_key("host") && given.contains_key("dbname");
        let mut unread = OTHER_CHECKS.iter().chain(OTHER_SERVERS.iter().filter(|_| !is_chosen));
        if let Some(name) = unread.find(|name| variable(name).is_some_and(|value| !value.is_empty())) {
            return Err(Error::invalid(format!("{name} is set, but rowtide cannot do what it asks"))
                .fix(format!("unset {name}, and name the host and the database in the URL")));
        }
        for (keyword, name) in KEYWORDS {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                given.entry(keyword).or_insert(value);
            }
        }
        let home = PathBuf::from(variable("HOME").unwrap_or_default());
        let mut take = |keyword| given.remove(keyword);
        let user = match take("user") {
            Some(user) => user,
            None => whoami::username().map_err(|_| Error::invalid("the URL names no user"))?,
        };
        let existing = |name| Some(home.join(".postgresql").join(name)).filter(|path| path.exists());
        let root_cert = take("sslrootcert").map(PathBuf::from).or_else(|| existing("root.crt"));
        let uses_system_roots = root_cert.as_deref() == Some(Path::new("system"));
        let default_mode = if uses_system_roots { SslMode::VerifyFull } else { SslMode::Prefer };
        Ok(Settings {
            hosts: hosts(&take("host").unwrap_or_default(), &take("port").unwrap_or_default())?,
            database: take("dbname").unwrap_or_else(|| user.clone()),
            user,
            options: take("options"),
            application_name: take("application_name").unwrap_or_else(|| "rowtide".into()),
            connect_timeout: connect_timeout(take("connect_timeout"))?,
            target: choose("target_session_attrs", take("target_session_attrs"), &TARGETS)?
                .unwrap_or(TargetSessionAttrs::Any),
            channel_binding: choose("channel_binding", take("channel_binding"), &CHANNEL_BINDINGS)?
                .unwrap_or(ChannelBinding::Prefer),
            tls: TlsSettings {
                mode: choose("sslmode", take("sslmode"), &SslMode::NAMES)?.unwrap_or(default_mode),
                root_cert,
                client_cert: take("sslcert").map(PathBuf::from).or_else(|| existing("postgresql.crt")),
                client_key: take("sslkey")
                    .map_or_else(|| home.join(".postgresql/postgresql.key"), PathBuf::from),
            },
            is_stateless: false,
            password: take("password"),
            passfile: take("passfile").map_or_else(|| home.join(".pgpass"), PathBuf::from),
        })
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// The same server as another role, with none of this process's own credentials.
    pub fn as_role(&self, user: &str, password: &str) -> Settings {
        let mut settings = self.clone().with_login(Some(user), Some(password.into()));
        settings.tls.client_cert = None;
        settings
    }

    /// Whether the server lets this role in with no password, as under `trust` or `peer`.
    pub fn needs_no_password(&self) -> Result<bool> {
        let bare = Settings { password: None, passfile: PathBuf::new(), ..self.clone() };
        match super::Session::connect(&bare) {
            // The driver gives up before it has answered, so the server counts no failed login.
            Err(error) if error.cause().contains("password missing") => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Whether a host is a Unix socket, through which the server learns this process's user.
    pub fn uses_socket(&self) -> bool {
        self.hosts.iter().any(Host::is_socket)
    }

    /// The same server and login, and another database.
    pub fn with_database(&self, database: &str) -> Settings {
        Settings { database: database.into(), ..self.clone() }
    }

    /// The URL's own password, or the one that [`Settings::with_login`] gave.
    pub(crate) fn given_password(&self) -> Option<&str> {
        self.password.as_deref()
    }

    /// What is `None` stays as it is.
    pub(crate) fn with_login(mut self, user: Option<&str>, password: Option<String>) -> Settings {
        self.user = user.map_or(self.user, Into::into);
        self.password = password.or(self.password);
        self
    }

    pub(super) fn password(&self, host: &Host) -> Result<Option<String>> {
        if self.password.is_some() {
            return Ok(self.password.clone());
        }
        let name = if host.is_socket() { "localhost" } else { &host.name };
        passfile::look_up(&self.passfile, [name, &host.port.to_string(), &self.database, &self.user])
    }

    /// What to do about a failed login. As in libpq, spaces are part of a password.
    pub(super) fn login_fix(&self) -> &'static str {
        let mut passwords = self.hosts.iter().filter_map(|host| self.password(host).ok().flatten());
        if passwords.any(|password| password.trim() != password) {
            return "the password starts or ends with a space or a line end: remove that, unless it belongs there";
        }
        "check the user, the password (in the URL, PGPASSWORD or ~/.pgpass), sslmode and pg_hba.conf"
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(|host| format!("{}:{}", host.name, host.port)).collect();
        write!(f, "postgres://{}@{}/{}", self.user, hosts.join(","), self.database)
    }
}

const TARGETS: [(&str, TargetSessionAttrs); 4] = [
    ("any", TargetSessionAttrs::Any),
    ("read-write", TargetSessionAttrs::ReadWrite),
    ("primary", TargetSessionAttrs::ReadWrite),
    ("read-only", TargetSessionAttrs::ReadOnly),
];

const CHANNEL_BINDINGS: [(&str, ChannelBinding); 3] = [
    ("disable", ChannelBinding::Disable),
    ("prefer", ChannelBinding::Prefer),
    ("require", ChannelBinding::Require),
];

fn choose<T: Copy>(keyword: &str, given: Option<String>, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(given) = given else { return Ok(None) };
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given)) {
        Some((_, choice)) => Ok(Some(*choice)),
        None => Err(Error::invalid(format!("{keyword} has a value that rowtide does not know"))
            .fix(format!("use one of {}", names.join(", ")))),
    }
}

fn connect_timeout(given: Option<String>) -> Result<Duration> {
    match given.map(|seconds| seconds.parse::<u32>()) {
        None => Ok(Duration::from_secs(10)),
        // To libpq, zero means no limit.
        Some(Ok(0)) => Ok(Duration::from_secs(u32::MAX.into())),
        Some(Ok(seconds)) => Ok(Duration::from_secs(seconds.into())),
        Some(Err(_)) => Err(Error::invalid("connect_timeout is not a number of seconds")),
    }
}

fn malformed(cause: &str) -> Error {
    Error::invalid(format!("the PostgreSQL URL {cause}")).fix(
        "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with @ / ? % in a password as %40 %2F %3F %25",
    )
}

/// A URL parser of the web's kind would reject several hosts, or a user with none.
fn split_url(url: &str) -> Result<HashMap<&'static str, String>> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = address.split_once('/').unwrap_or((address, ""));
    if database.contains('@') {
        return Err(malformed("has an @ after its first /"));
    }
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (names, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")))
        .map(|(name, port)| (name.trim_matches(['[', ']']), port))
        .unzip();
    let (names, ports) = (names.join(","), ports.join(","));
    let mut parts = vec![
        ("user", user),
        ("password", password),
        ("host", &names),
        ("port", &ports),
        ("dbname", database),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let Some((keyword, _)) = KEYWORDS.iter().find(|(keyword, _)| *keyword == key) else {
            return Err(Error::invalid("the PostgreSQL URL has a parameter that rowtide does not know")
                .fix(format!("use only {}", KEYWORDS.map(|(keyword, _)| keyword).join(", "))));
        };
        parts.push((keyword, value));
    }
    parts.retain(|(_, value)| !value.trim_matches(',').is_empty());
    parts
        .into_iter()
        .map(|(keyword, value)| {
            let decoded = percent_decode_str(value).decode_utf8().map_err(|_| malformed("is not UTF-8"))?;
            Ok((keyword, decoded.into_owned()))
        })
        .collect()
}

fn hosts(names: &str, ports: &str) -> Result<Vec<Host>> {
    let ports: Vec<_> = ports.split(',').collect();
    let socket_folder = ["/var/run/postgresql", "/tmp"].into_iter().find(|folder| Path::new(folder).is_dir());
    let host = |(index, name): (usize, &str)| {
        let port = match *ports.get(index).unwrap_or(&ports[0]) {
            "" => 5432,
            port => port.parse().map_err(|_| malformed("has a port that is not a number"))?,
        };
        let name = if name.is_empty() { socket_folder.unwrap_or("localhost") } else { name };
        Ok(Host { name: name.to_owned(), port })
    };
    names.split(',').enumerate().map(host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Settings> {
        let variables = HashMap::from([("PGUSER", "ann"), ("PGPORT", "7"), ("PGHOST", "127.0.0.9")]);
        Settings::parse(url, |name| variables.get(name).map(|value| value.to_string()))
    }

    #[test]
    fn the_url_wins_over_variables_and_variables_over_defaults() {
        for (url, shown) in [
            ("", "postgres://ann@127.0.0.9:7/ann"),
            ("bo:p%40ss@localhost:1/shop", "postgres://bo@localhost:1/shop"),
            ("[::1]/shop", "postgres://ann@::1:7/shop"),
            ("localhost:1,[::1]:2/shop", "postgres://ann@localhost:1,::1:2/shop"),
            ("bo@/my%20shop?host=/run/pg&port=3", "postgres://bo@/run/pg:3/my shop"),
        ] {
            assert_eq!(parse(url).unwrap().to_string(), shown);
        }
        assert_eq!(parse("bo:p%40s@s@localhost").unwrap().password.unwrap(), "p@s@s");
    }

    #[test]
    fn a_variable_that_would_choose_or_check_the_server_is_not_ignored() {
        let is_refused =
            |url, set: &str| Settings::parse(url, |name| (name == set).then(|| "x".into())).is_err();
        assert!(is_refused("ann@/shop", "PGSERVICE"));
        assert!(is_refused("ann@localhost", "PGHOSTADDR"));
        assert!(is_refused("ann@localhost/shop", "PGSSLCRL"));
        assert!(!is_refused("ann@localhost/shop", "PGSERVICE"));
    }

    #[test]
    fn no_error_repeats_a_password() {
        for url in [
            "bo:hunter2/x@localhost/db",
            "bo:hunter2?x@localhost/db",
            "bo:1/hunter2@localhost/db",
            "bo:hunter2",
            "localhost?pasword=hunter2",
            "localhost?sslmode=hunter2",
        ] {
            let message = parse(url).err().unwrap().to_string();
            assert!(!message.contains("hunter2") && message.contains("fix:"), "{message}");
        }
    }
}
