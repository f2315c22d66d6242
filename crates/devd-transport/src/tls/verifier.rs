//! Verification of the DNS name in client certificates.

use std::sync::{Arc, LazyLock};

use rustls::DigitallySignedStruct;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls;

/// The DNS name that every certificate must contain, regardless of the node's host name.
pub(crate) const PEER_NAME: &str = "devd";

pub(super) static SERVER_NAME: LazyLock<ServerName<'static>> =
    LazyLock::new(|| PEER_NAME.try_into().expect("PEER_NAME is a valid DNS name"));

/// Requires [`PEER_NAME`] in client certificates, in addition to the inner verifier's checks, so
/// that other certificates from a shared CA are rejected.
#[derive(Debug)]
pub(super) struct ClientNameVerifier(pub(super) Arc<dyn ClientCertVerifier>);

type SignatureResult = Result<HandshakeSignatureValid, rustls::Error>;

impl ClientCertVerifier for ClientNameVerifier {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.0.verify_client_cert(leaf, intermediates, now)?;
        rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, &SERVER_NAME)?;
        Ok(verified)
    }

    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> SignatureResult {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> SignatureResult {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
