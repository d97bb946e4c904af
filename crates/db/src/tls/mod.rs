//! TLS with libpq's meaning of `sslmode`, for PostgreSQL and SQL Server.

mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use self::verifier::Verifier;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl SslMode {
    pub const NAMES: [(&str, SslMode); 6] = [
        ("disable", SslMode::Disable),
        ("allow", SslMode::Prefer),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
}

#[derive(Clone)]
pub(crate) struct TlsSettings {
    pub mode: SslMode,
    /// A PEM file, or `system`.
    pub root_cert: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: PathBuf,
}

impl TlsSettings {
    pub fn client_config(&self) -> Result<ClientConfig> {
        self.client_config_for(rustls::DEFAULT_VERSIONS)
    }

    pub fn client_config_for(
        &self,
        versions: &[&'static rustls::SupportedProtocolVersion],
    ) -> Result<ClientConfig> {
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds far quicker")]
        let provider = ring::default_provider();
        let verifier = Verifier {
            roots: self.roots()?,
            checks_name: self.mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let unusable = |error: rustls::Error| Error::invalid(format!("cannot set up TLS: {error}"));
        let key_provider = provider.key_provider;
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(versions)
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some(path) = &self.client_cert else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(&self.client_key).map_err(unreadable(&self.client_key))?;
        // The usual way would parse the certificate, and refuse one of version 1, which servers take.
        let identity =
            CertifiedKey::new(certificates(path)?, key_provider.load_private_key(key).map_err(unusable)?);
        Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
    }

    /// As in libpq, `require` also checks the chain once there is a root certificate.
    fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        let trusted = match self.root_cert.as_deref() {
            _ if self.mode < SslMode::Require => return Ok(None),
            None if self.mode == SslMode::Require => return Ok(None),
            Some(path) if path != Path::new("system") => certificates(path)?,
            // Public authorities sign for anyone, so they prove nothing unless the name is checked.
            _ if self.mode == SslMode::VerifyFull => rustls_native_certs::load_native_certs().certs,
            _ => {
                return Err(Error::invalid("this sslmode needs a root certificate of your own")
                    .fix("add sslrootcert=FILE to the URL, or use sslmode=verify-full"));
            }
        };
        Ok(Some(trusted))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unreadable(path))
}

fn unreadable(path: &Path) -> impl Fn(rustls::pki_types::pem::Error) -> Error {
    move |error| Error::invalid(format!("cannot read {}: {error}", path.display())).fix("give a PEM file")
}
