//! Generation of a certificate authority and the files that `--tls` reads.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use devd_core::{InputError, bail_input};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use crate::tls::PEER_NAME;
use crate::tls::config::{CertificateBundle, CertificateError, read_pem_file};
use crate::tls::validity::ValidityError;

const DAY: Duration = Duration::from_hours(24);
const CA_VALIDITY_DAYS: u32 = 3_650;

#[derive(Debug, thiserror::Error)]
enum IssueError {
    #[error(transparent)]
    Load(#[from] CertificateError),
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error(
        "ca.crt and ca.key were not created together by devd; renew with the tool that created them"
    )]
    ForeignCa,
    #[error("ca.crt {0}; create a new authority in an empty directory")]
    InvalidCa(#[source] ValidityError),
}

/// A file to write.
struct PemFile {
    name: &'static str,
    contents: String,
}

/// Writes `ca.key`, `ca.crt`, `tls.crt` and `tls.key`, and returns the names written. If
/// `directory` contains only the first two, issues the other two from that authority. Never
/// overwrites a file.
pub fn create_certificates(directory: &Path, days: u32) -> Result<Vec<&'static str>, InputError> {
    let exists = |name: &str| directory.join(name).symlink_metadata().is_ok();
    let has_ca = exists("ca.crt");
    if has_ca != exists("ca.key") {
        let (present, missing) = if has_ca { ("ca.crt", "ca.key") } else { ("ca.key", "ca.crt") };
        bail_input!(
            "not_found",
            "{missing} is missing from {directory:?}, which has {present}; restore it to renew, or use an empty directory to create a new authority"
        );
    }
    if let Some(name) = ["tls.crt", "tls.key"].into_iter().find(|name| exists(name)) {
        bail_input!(
            "exists",
            "{:?} exists, and nothing is overwritten; to renew, move tls.crt and tls.key away and keep ca.crt and ca.key",
            directory.join(name)
        );
    }
    issue_certificates(directory, days.min(CA_VALIDITY_DAYS), has_ca).map_err(|error| {
        InputError::new("io", format!("cannot create certificates in {directory:?}: {error}"))
            .with_source(error)
    })
}

fn issue_certificates(
    directory: &Path,
    days: u32,
    has_ca: bool,
) -> Result<Vec<&'static str>, IssueError> {
    let mut files = Vec::new();
    let ca_key = if has_ca { load_ca_key(directory)? } else { generate_key()? };
    let mut ca_params = build_params(format_ca_name(&ca_key), CA_VALIDITY_DAYS);
    ca_params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca_params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    if !has_ca {
        files.push(PemFile { name: "ca.key", contents: ca_key.serialize_pem() });
        files.push(PemFile { name: "ca.crt", contents: ca_params.self_signed(&ca_key)?.pem() });
    }

    let leaf_key = generate_key()?;
    let mut leaf_params = build_params(PEER_NAME.into(), days);
    leaf_params.subject_alt_names = vec![SanType::DnsName(PEER_NAME.try_into()?)];
    leaf_params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf_params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    leaf_params.use_authority_key_identifier_extension = true;
    let leaf = leaf_params.signed_by(&leaf_key, &Issuer::new(ca_params, ca_key))?;
    files.push(PemFile { name: "tls.crt", contents: leaf.pem() });
    files.push(PemFile { name: "tls.key", contents: leaf_key.serialize_pem() });

    std::fs::create_dir_all(directory)?;
    for PemFile { name, contents } in &files {
        std::fs::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(if name.ends_with(".key") { 0o600 } else { 0o644 })
            .open(directory.join(name))?
            .write_all(contents.as_bytes())?;
    }
    Ok(files.iter().map(|file| file.name).collect())
}

/// Reads `ca.key`, and verifies that `ca.crt` has a currently valid certificate for it.
fn load_ca_key(directory: &Path) -> Result<KeyPair, IssueError> {
    let read_file = |name| read_pem_file(&directory.join(name)).map_err(CertificateError::Read);
    let key_der = PrivateKeyDer::from_pem_slice(read_file("ca.key")?.as_bytes())
        .map_err(|_| CertificateError::NoPrivateKey { file_name: "ca.key" })?;
    let key = KeyPair::try_from(&key_der)?;
    let bundle = CertificateBundle::from_pem(&read_file("ca.crt")?, "ca.crt")?;
    let name = format_ca_name(&key);
    let certificate = bundle.fields.iter().find(|fields| fields.subject_contains(&name));
    let validity = certificate.ok_or(IssueError::ForeignCa)?.validity;
    validity.check_time(SystemTime::now()).map_err(IssueError::InvalidCa)?;
    Ok(key)
}

/// Derives the CA's common name from its key, so that authorities have distinct names and a
/// renewal can rebuild the issuer name. Existing directories depend on this format.
fn format_ca_name(key: &KeyPair) -> String {
    let key_bytes = key.public_key_raw().iter().rev().take(6);
    format!("devd authority {}", key_bytes.map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn build_params(common_name: String, days: u32) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // Backdated by a day to tolerate clock skew.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    params
}

/// Uses P-256: a master performs a handshake with every task, and rcgen's default curve is
/// several times slower.
fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
