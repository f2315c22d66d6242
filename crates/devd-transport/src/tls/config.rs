//! Reading a certificate directory into rustls client and server configurations.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use devd_core::InputError;
use devd_core::text::decode_text;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use tokio_rustls::{TlsAcceptor, TlsConnector, rustls};

use super::validity::{CertificateFields, Validity, ValidityError, get_issuer_validity};
use super::verifier::ClientNameVerifier;
use crate::file::read_limited;

const MAX_PEM_BYTES: u64 = 1 << 20;

/// A certificate directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CertificateError {
    #[error(transparent)]
    Read(#[from] InputError),
    #[error("{file_name} contains no valid PEM certificate")]
    NoCertificate { file_name: &'static str },
    /// Has no source, because the parser's error could quote the key.
    #[error("{file_name} contains no unencrypted PEM private key")]
    NoPrivateKey { file_name: &'static str },
    #[error("ca.crt, tls.crt and tls.key are inconsistent: {0}")]
    Config(#[from] rustls::Error),
    #[error("ca.crt cannot verify clients: {0}")]
    Verifier(#[from] VerifierBuilderError),
    #[error("{subject} {source}")]
    Validity { subject: &'static str, source: ValidityError },
}

/// Reads a PEM file as UTF-8, whatever encoding its byte-order mark declares.
pub(crate) fn read_pem_file(path: &Path) -> Result<String, InputError> {
    Ok(decode_text(&read_limited(path, MAX_PEM_BYTES)?).into_owned())
}

/// The certificates of one PEM file, in order. Never empty.
pub(crate) struct CertificateBundle {
    pub(crate) der: Vec<CertificateDer<'static>>,
    pub(crate) fields: Vec<CertificateFields>,
}

impl CertificateBundle {
    pub(crate) fn from_pem(pem: &str, file_name: &'static str) -> Result<Self, CertificateError> {
        let parse_bundle = || {
            let der: Vec<_> =
                CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().ok()?;
            let fields = der.iter().map(|der| CertificateFields::from_der(der).ok());
            let fields: Vec<_> = fields.collect::<Option<_>>()?;
            (!der.is_empty()).then_some(Self { der, fields })
        };
        parse_bundle().ok_or(CertificateError::NoCertificate { file_name })
    }
}

/// The contents of `ca.crt`, `tls.crt` and `tls.key`.
#[derive(PartialEq, Eq)]
pub(super) struct PemFiles {
    ca_certificate: String,
    certificate: String,
    private_key: String,
}

impl PemFiles {
    pub(super) fn read_directory(directory: &Path) -> Result<Self, CertificateError> {
        let read_file = |name| read_pem_file(&directory.join(name));
        Ok(Self {
            ca_certificate: read_file("ca.crt")?,
            certificate: read_file("tls.crt")?,
            private_key: read_file("tls.key")?,
        })
    }
}

/// The client and server configurations for one consistent set of [`PemFiles`].
pub(super) struct TlsConfig {
    pub(super) files: PemFiles,
    pub(super) connector: TlsConnector,
    pub(super) acceptor: TlsAcceptor,
    leaf_validity: Validity,
    /// `None` if neither `ca.crt` nor `tls.crt` contains the issuer.
    issuer_validity: Option<Validity>,
}

impl TlsConfig {
    pub(super) fn from_files(files: PemFiles) -> Result<Self, CertificateError> {
        let roots = CertificateBundle::from_pem(&files.ca_certificate, "ca.crt")?;
        let chain = CertificateBundle::from_pem(&files.certificate, "tls.crt")?;
        let private_key = PrivateKeyDer::from_pem_slice(files.private_key.as_bytes())
            .map_err(|_| CertificateError::NoPrivateKey { file_name: "tls.key" })?;

        let mut root_store = rustls::RootCertStore::empty();
        roots.der.into_iter().try_for_each(|root| root_store.add(root))?;
        let root_store = Arc::new(root_store);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut client = rustls::ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(root_store.clone())
            .with_client_auth_cert(chain.der.clone(), private_key.clone_key())?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(root_store, provider.clone()).build()?;
        let mut server = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(ClientNameVerifier(verifier)))
            .with_single_cert(chain.der, private_key)?;
        client.alpn_protocols = vec![b"h2".to_vec()];
        server.alpn_protocols = vec![b"h2".to_vec()];
        // All peers share one name, and a resumed session would skip certificate verification.
        client.resumption = rustls::client::Resumption::disabled();
        server.send_tls13_tickets = 0;

        let (leaf, intermediates) = (&chain.fields[0], &chain.fields[1..]);
        Ok(Self {
            files,
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
            leaf_validity: leaf.validity,
            issuer_validity: get_issuer_validity(
                leaf,
                intermediates,
                &roots.fields,
                SystemTime::now(),
            ),
        })
    }

    pub(super) fn expires_at(&self) -> SystemTime {
        self.issuer_validity.into_iter().fold(self.leaf_validity, Validity::intersect).not_after
    }

    pub(super) fn check_validity(&self, now: SystemTime) -> Result<(), CertificateError> {
        let check_period = |subject, validity: Validity| {
            validity
                .check_time(now)
                .map_err(|source| CertificateError::Validity { subject, source })
        };
        if let Some(validity) = self.issuer_validity {
            check_period("the CA certificate that issued tls.crt", validity)?;
        }
        check_period("tls.crt", self.leaf_validity)
    }
}
