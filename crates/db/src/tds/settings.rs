//! `sqlserver://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS`

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::tls::{SslMode, TlsSettings};
use crate::{Error, Result};

/// How to reach and log in to one server. It prints without its password.
#[derive(Clone)]
pub struct Settings {
    pub(super) host: String,
    pub(super) port: u16,
    pub(crate) user: String,
    pub(crate) password: Option<String>,
    pub(crate) database: Option<String>,
    pub(crate) connect_timeout: Duration,
    pub(super) tls: TlsSettings,
    /// The server's, as `sys.time_zone_info` names it.
    pub time_zone: Option<String>,
    /// What the server lists the session as.
    pub program: String,
}

impl Settings {
    /// Reads what follows `sqlserver://`. No error repeats it, since it may hold a password.
    pub fn parse(url: &str) -> Result<Settings> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, database) = address.split_once('/').unwrap_or((address, ""));
        let (login, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (host, port) =
            server.rsplit_once([':', ',']).filter(|_| !server.ends_with(']')).unwrap_or((server, "1433"));
        let host = host.trim_matches(['[', ']']);
        if host.is_empty() || host.contains([';', '\\', '=']) || database.contains(['@', ';']) {
            return Err(malformed("has no plain host and database"));
        }
        // On this machine nobody can stand between, and servers there have self-signed certificates.
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let mode = if is_local { SslMode::Require } else { SslMode::VerifyFull };
        let mut settings = Settings {
            host: host.into(),
            port: port.parse().map_err(|_| malformed("has a port that is not a number"))?,
            user: decode(user)?,
            password: Some(decode(password)?).filter(|password| !password.is_empty()),
            database: Some(decode(database)?).filter(|database| !database.is_empty()),
            connect_timeout: Duration::from_secs(10),
            tls: TlsSettings { mode, root_cert: None, client_cert: None, client_key: PathBuf::new() },
            time_zone: None,
            program: "rowtide".into(),
        };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            settings.set(&key.to_ascii_lowercase(), decode(value)?)?;
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: String) -> Result<()> {
        let flag = || match &*value.to_ascii_lowercase() {
            "true" | "yes" | "1" => Ok(true),
            "false" | "no" | "0" | "disable" => Ok(false),
            _ => Err(malformed("has an option that is neither true nor false")),
        };
        let encrypts = self.tls.mode != SslMode::Disable;
        match key {
            "database" => self.database = Some(value),
            "timezone" => self.time_zone = Some(value),
            "encrypt" if !flag()? => self.tls.mode = SslMode::Disable,
            "trustservercertificate" if encrypts => {
                self.tls.mode = if flag()? { SslMode::Require } else { SslMode::VerifyFull }
            }
            "ca" if encrypts => {
                (self.tls.mode, self.tls.root_cert) = (SslMode::VerifyFull, Some(value.into()))
            }
            "encrypt" | "trustservercertificate" | "ca" => {}
            "connect_timeout" => {
                let seconds = value.parse().ok().filter(|seconds: &u16| *seconds > 0);
                let seconds =
                    seconds.ok_or_else(|| malformed("has a connect_timeout that is no number of seconds"))?;
                self.connect_timeout = Duration::from_secs(seconds.into());
            }
            _ => {
                return Err(malformed("has an option that rowtide does not know").fix(
                    "use only database, encrypt, trustServerCertificate, ca, connect_timeout and timezone",
                ));
            }
        }
        Ok(())
    }

    /// With this password, unless it has one.
    pub fn or_password(self, password: Option<String>) -> Settings {
        Settings { password: self.password.or(password), ..self }
    }

    pub fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sqlserver://{}@{}:{}/{}", self.user, self.host, self.port, self.database().unwrap_or(""))
    }
}

fn decode(text: &str) -> Result<String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| malformed("is not UTF-8"))?.into_owned())
}

fn malformed(cause: &str) -> Error {
    Error::invalid(format!("the SQL Server URL {cause}")).fix(
        "write sqlserver://USER:PASSWORD@HOST:PORT/DATABASE, with @ / ? % in a password as %40 %2F %3F %25",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_trusted_by_default() {
        let mode = |url| Settings::parse(url).unwrap().tls.mode;
        assert_eq!(mode("sa@127.0.0.1,1500/shop"), SslMode::Require);
        assert_eq!(mode("sa@db.example/shop"), SslMode::VerifyFull);
        assert_eq!(mode("sa@db.example?TrustServerCertificate=True"), SslMode::Require);
        assert_eq!(mode("sa@[::1]?encrypt=false&trustServerCertificate=true"), SslMode::Disable);
    }

    #[test]
    fn no_error_repeats_a_password() {
        for url in
            ["sa:hunter2/x@localhost", "sa:hunter2", "localhost;password=hunter2", "localhost?pwd=hunter2"]
        {
            assert!(!Settings::parse(url).err().unwrap().to_string().contains("hunter2"));
        }
    }
}
