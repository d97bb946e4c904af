//! Checks a server's certificate as far as `sslmode` asks, where rustls would always check everything.
//!
//! It also takes what libpq takes and the web does not, since PostgreSQL's manual makes such
//! certificates: one that is its own root, one with no extensions, and a host named only in the subject.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::TbsCertificate;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};

#[derive(Debug)]
pub(super) struct Verifier {
    /// With `None`, any certificate will do.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        if roots.iter().any(|root| root == certificate) {
            check_dates(certificate, now)?;
        } else {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &store,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            check_name(certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = contents(certificate)?.subject_public_key_info.to_der().map_err(malformed)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn contents(certificate: &CertificateDer) -> Result<TbsCertificate, Error> {
    Ok(x509_cert::Certificate::from_der(certificate).map_err(malformed)?.tbs_certificate)
}

fn malformed(_: x509_cert::der::Error) -> Error {
    CertificateError::BadEncoding.into()
}

fn check_dates(certificate: &CertificateDer, now: UnixTime) -> Result<(), Error> {
    let validity = contents(certificate)?.validity;
    match now.as_secs() {
        now if now < validity.not_before.to_unix_duration().as_secs() => {
            Err(CertificateError::NotValidYet.into())
        }
        now if now > validity.not_after.to_unix_duration().as_secs() => Err(CertificateError::Expired.into()),
        _ => Ok(()),
    }
}

fn check_name(certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    let TbsCertificate { subject, extensions, .. } = contents(certificate)?;
    if extensions.iter().flatten().any(|extension| extension.extn_id == rfc5280::ID_CE_SUBJECT_ALT_NAME) {
        return verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
    }
    match subject.0.iter().flat_map(|part| part.0.iter()).find(|attribute| attribute.oid == rfc4519::CN) {
        Some(common) if common.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()) => Ok(()),
        _ => Err(CertificateError::NotValidForName.into()),
    }
}
