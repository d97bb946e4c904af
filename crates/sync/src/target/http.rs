//! The HTTP client of all services.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rowtide_db::{Error, ErrorKind, Result};
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const EXCERPT_BYTES: u64 = 300;

/// The system's, or those of `SSL_CERT_FILE`.
static ROOTS: LazyLock<RootCerts> = LazyLock::new(|| {
    let system = rustls_native_certs::load_native_certs().certs;
    RootCerts::Specific(Arc::new(system.iter().map(|der| Certificate::from_der(der).to_owned()).collect()))
});

/// It follows no redirect, so data and secrets go only where the URL says.
pub(super) fn agent(timeout: Duration) -> Agent {
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds far quicker")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(ROOTS.clone()).unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(timeout))
        .user_agent(concat!("rowtide/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

pub(super) fn parse_url(text: &str) -> Result<Uri> {
    let has_valid_port =
        |url: &Uri| url.port().is_some() || url.authority().map(|it| it.as_str()) == url.host();
    let url = text.parse().ok().filter(|url: &Uri| url.host().is_some_and(|host| !host.is_empty()));
    url.filter(has_valid_port).ok_or_else(|| {
        Error::invalid("the URL is malformed").fix("check its host and port, and percent-encode the rest")
    })
}

/// The error of a request to `server` that got no answer.
pub(super) fn failure(server: &str, error: &ureq::Error) -> Error {
    let tls = match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    match tls {
        Some(error) => Error::new(ErrorKind::Denied, format!("TLS with {server} failed: {error}"))
            .fix("check the URL; for a certificate of your own authority, set SSL_CERT_FILE to its root"),
        None => Error::new(ErrorKind::Unreachable, format!("cannot reach {server}: {error}")),
    }
}

/// The status and the start of the body, on one line.
pub(super) fn describe(response: &mut Response<Body>) -> String {
    let mut start = Vec::new();
    // The status says enough if the body breaks off.
    let _ =
        std::io::copy(&mut std::io::Read::take(response.body_mut().as_reader(), EXCERPT_BYTES), &mut start);
    match String::from_utf8_lossy(&start).replace(char::is_control, " ").trim() {
        "" => response.status().to_string(),
        start => format!("{} ({start})", response.status()),
    }
}
