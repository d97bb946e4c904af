//! Where `rowtide serve` listens, as keys and as flags.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use serde::Deserialize;

use super::file::File;
use super::secrets;
use crate::endpoint::{Certificate, Encryption, Settings};
use crate::{Error, Result};

const TDS_PORT: u16 = 1433;
const HTTP_PORT: u16 = 8433;

const SHORTEST_TOKEN: usize = 16;

/// `[tds]`: the endpoint for SQL Server's clients.
#[derive(Clone, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Tds {
    /// Where SQL Server clients connect: HOST:PORT, an IP address, or a port on loopback [default: 1433]
    #[arg(long = "tds", id = "tds", value_name = "ADDR", num_args = 0..=1, default_missing_value = "1433")]
    pub listen: Option<String>,
    /// The certificate chain, as PEM [default: self-signed, new at each start]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Which clients must encrypt their whole session [default: remote]
    #[arg(long, value_name = "WHO")]
    pub require_tls: Option<RequireTls>,
    /// The embedded server's. By default, `ROWTIDE_SA_PASSWORD`.
    #[arg(skip)]
    pub sa_password: Option<String>,
}

#[derive(Clone, Copy, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum RequireTls {
    /// Those that are not on loopback
    Remote,
    All,
    None,
}

/// `[http]`: the dashboard, `/metrics` and `/healthz`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// An address, or `off`.
    pub listen: Option<String>,
    /// By default `ROWTIDE_HTTP_TOKEN`, or else a random one.
    pub token: Option<String>,
}

impl Tds {
    pub fn address(&self) -> Result<SocketAddr> {
        listen_address(self.listen.as_deref(), TDS_PORT)
    }

    /// Takes from `other` what this leaves out.
    pub fn or(self, other: Tds) -> Tds {
        Tds {
            listen: self.listen.or(other.listen),
            tls_cert: self.tls_cert.or(other.tls_cert),
            tls_key: self.tls_key.or(other.tls_key),
            require_tls: self.require_tls.or(other.require_tls),
            sa_password: self.sa_password.or(other.sa_password),
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        let certificate = match (&self.tls_cert, &self.tls_key) {
            (Some(chain), Some(key)) => Certificate::load(chain, key),
            (None, None) => Certificate::generate(),
            _ => return Err(Error::invalid("tls_cert and tls_key go together")),
        };
        let certificate = certificate.map_err(|error| {
            Error::invalid(format!("cannot set up TLS: {error}"))
                .fix("give --tls-cert a PEM certificate chain, and --tls-key its unencrypted PEM key")
        })?;
        let encryption = match self.require_tls.unwrap_or(RequireTls::Remote) {
            RequireTls::Remote => Encryption::Remote,
            RequireTls::All => Encryption::Always,
            RequireTls::None => Encryption::Optional,
        };
        Ok(Settings { encryption, ..Settings::new(certificate) })
    }

    pub(super) fn resolve(&mut self, file: &File, table: &[&str]) -> Result<()> {
        for (key, value) in [("listen", &mut self.listen), ("sa_password", &mut self.sa_password)] {
            fill(file, &[table, &[key]].concat(), value)?;
        }
        for path in [&mut self.tls_cert, &mut self.tls_key].into_iter().flatten() {
            *path = file.folder().join(&path);
        }
        file.at(&[table, &["listen"]].concat(), || self.address()).map(drop)
    }
}

impl Http {
    /// `None` if it is off.
    pub fn address(&self) -> Result<Option<SocketAddr>> {
        match self.listen.as_deref() {
            Some(text) if text.eq_ignore_ascii_case("off") => Ok(None),
            text => listen_address(text, HTTP_PORT).map(Some),
        }
    }

    /// The token that the user has chosen, if any.
    pub fn chosen_token(&self) -> Result<Option<String>> {
        let from_environment = || std::env::var("ROWTIDE_HTTP_TOKEN").ok().filter(|token| !token.is_empty());
        let is_fit =
            |token: &str| token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
        match self.token.clone().or_else(from_environment) {
            Some(token) if !is_fit(&token) => Err(Error::invalid(format!(
                "the dashboard's token needs at least {SHORTEST_TOKEN} ASCII characters, and no spaces"
            ))
            .fix("make one with `openssl rand -hex 16`")),
            token => Ok(token),
        }
    }

    pub(super) fn resolve(&mut self, file: &File) -> Result<()> {
        fill(file, &["http", "listen"], &mut self.listen)?;
        fill(file, &["http", "token"], &mut self.token)?;
        file.at(&["http", "listen"], || self.address())?;
        file.at(&["http", "token"], || self.chosen_token()).map(drop)
    }
}

fn fill(file: &File, keys: &[&str], value: &mut Option<String>) -> Result<()> {
    *value = value.as_ref().map(|text| file.at(keys, || secrets::fill(text, file.folder()))).transpose()?;
    Ok(())
}

/// `HOST:PORT`, an IP address, or a port on loopback.
fn listen_address(text: Option<&str>, usual_port: u16) -> Result<SocketAddr> {
    let Some(text) = text.map(str::trim) else { return Ok((Ipv4Addr::LOCALHOST, usual_port).into()) };
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok((ip, usual_port).into());
    }
    // SQL Server's tools put a comma before the port.
    let found = text.replace(',', ":").to_socket_addrs().ok();
    found.and_then(|found| found.min_by_key(SocketAddr::is_ipv6)).ok_or_else(|| {
        Error::invalid(format!("cannot listen on '{text}'")).fix("give HOST:PORT, an IP address or a port")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_explicit_host_leaves_loopback() {
        for (text, expected) in [
            (None, "127.0.0.1:1433"),
            (Some("1500"), "127.0.0.1:1500"),
            (Some(":1500"), "127.0.0.1:1500"),
            (Some("::1"), "[::1]:1433"),
            (Some("0.0.0.0"), "0.0.0.0:1433"),
            (Some("127.0.0.1,1500"), "127.0.0.1:1500"),
        ] {
            assert_eq!(super::listen_address(text, 1433).unwrap().to_string(), expected);
        }
    }
}
