use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use rowtide::endpoint::{Certificate, Encryption, Endpoint, Settings};
use rowtide::{Error, Result};

use crate::cli::output::say;
use crate::cli::{Context, stop_on_signal};

const TDS_PORT: u16 = 1433;

/// Let SQL Server's clients connect, and run the jobs of every database
#[derive(clap::Args)]
pub struct Arguments {
    /// Where SQL Server clients connect: HOST:PORT, an IP address, or a port on loopback
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_value = "1433", default_missing_value = "1433")]
    #[arg(value_parser = address)]
    tds: SocketAddr,
    /// The certificate chain, as PEM [default: self-signed, new at each start]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Which clients must encrypt their whole session
    #[arg(long, value_name = "WHO", default_value = "remote")]
    require_tls: RequireTls,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RequireTls {
    /// Those that are not on loopback
    Remote,
    All,
    None,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let (stop, settings) = (stop_on_signal()?, arguments.settings()?);
    let server = context.tsql_server()?;
    let given = std::env::var("ROWTIDE_SA_PASSWORD").ok().filter(|password| !password.is_empty());
    if let Some(password) = server.init_sa_password(given.as_deref())? {
        say!("The password of sa is {password}")?;
        say!("It is shown only this once. To choose another, set ROWTIDE_SA_PASSWORD.")?;
    }
    let endpoint = Endpoint::start(&server, arguments.tds, settings)?;
    say!("Listening for TDS on {}", endpoint.address())?;
    while !stop.is_requested() {
        stop.sleep(Duration::from_secs(60));
    }
    Ok(())
}

impl Arguments {
    fn settings(&self) -> Result<Settings> {
        let certificate = match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((chain, key)) => Certificate::load(chain, key),
            None => Certificate::generate(),
        };
        let certificate = certificate.map_err(|error| {
            Error::invalid(format!("cannot set up TLS: {error}"))
                .fix("give --tls-cert a PEM certificate chain, and --tls-key its unencrypted PEM key")
        })?;
        let encryption = match self.require_tls {
            RequireTls::Remote => Encryption::Remote,
            RequireTls::All => Encryption::Always,
            RequireTls::None => Encryption::Optional,
        };
        Ok(Settings { encryption, ..Settings::new(certificate) })
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port))
        && !text.starts_with("::")
    {
        return Ok(port.into());
    }
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok((ip, TDS_PORT).into());
    }
    // SQL Server's tools put a comma before the port.
    let found = text.replace(',', ":").to_socket_addrs().map_err(|error| error.to_string())?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_explicit_host_leaves_loopback() {
        for (text, expected) in [
            ("1500", "127.0.0.1:1500"),
            (":1500", "127.0.0.1:1500"),
            ("::1", "[::1]:1433"),
            ("0.0.0.0", "0.0.0.0:1433"),
            ("127.0.0.1,1500", "127.0.0.1:1500"),
        ] {
            assert_eq!(super::address(text).unwrap().to_string(), expected);
        }
    }
}
