//! Mutual TLS: certificate generation, expiry, rotation, and the cause of each failed handshake.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devd::Tls;
use rcgen::{CertificateParams, IsCa, Issuer, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::{self, pki_types::pem::PemObject};

use crate::harness::{
    Daemon, TestDirectory, assert_contains, bind_silent_listener, build_command, collect_field,
    run_devd, wait_until,
};

const NODE_FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// Midnight UTC, `days` from today, so that it survives X.509's precision of one second.
fn get_date(days: i64) -> SystemTime {
    static TODAY: std::sync::LazyLock<u64> =
        std::sync::LazyLock::new(|| SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 86_400);
    SystemTime::UNIX_EPOCH + Duration::from_hours(24 * TODAY.strict_add_signed(days))
}

/// Creates one CA, valid for `ca_days`, and a certificate subdirectory for each test case.
fn create_certificates(ca_days: i64) -> TestDirectory {
    let directory = TestDirectory::new();
    let ca_key = KeyPair::generate().unwrap();
    let mut ca_params = CertificateParams::default();
    ca_params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    ca_params.distinguished_name.push(rcgen::DnType::CommonName, "shared authority");
    ca_params.not_after = get_date(ca_days).into();
    let ca_pem = ca_params.self_signed(&ca_key).unwrap().pem();
    let issuer = Issuer::new(ca_params, ca_key);
    for (name, dns_name, valid_days) in [
        ("valid", "devd", -9..33),
        ("expiring", "devd", -9..29),
        ("expired", "devd", -9..-1),
        ("future", "devd", 2..90),
        ("misnamed", "billing", -9..90),
    ] {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([dns_name.to_owned()]).unwrap();
        params.not_before = get_date(valid_days.start).into();
        params.not_after = get_date(valid_days.end).into();
        directory
            .write_file(&format!("{name}/tls.crt"), params.signed_by(&key, &issuer).unwrap().pem())
            .write_file(&format!("{name}/tls.key"), key.serialize_pem())
            .write_file(&format!("{name}/ca.crt"), &ca_pem);
    }
    directory
}

fn copy_files(directory: &TestDirectory, names: &[&str], source: &str, destination: &str) {
    for name in names {
        let contents = std::fs::read(directory.path(source).join(name)).unwrap();
        directory.write_file(&format!("{destination}/{name}"), contents);
    }
}

#[track_caller]
fn assert_task_state(address: &str, flags: &str, expected_state: &str, expected_cause: &str) {
    let listing =
        run_devd(&format!("list -o json --cluster worker={address} {flags}")).parse_json(1);
    assert_contains(&listing["tasks"][0]["detail"], &[expected_cause]);
    assert_eq!(listing["tasks"][0]["state"], expected_state);
}

#[test]
fn certs_creates_a_working_directory_and_overwrites_nothing() {
    let directory = TestDirectory::new();
    run_devd(&format!("certs {directory}/tls")).assert_exit_code(0);
    for path in ["tls/ca.key", "tls/tls.key"].map(|name| directory.path(name)) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let key = KeyPair::from_pem(&std::fs::read_to_string(path).unwrap()).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }
    assert_contains(
        &run_devd(&format!("certs {directory}/tls")).assert_exit_code(2).stderr,
        &["nothing is overwritten"],
    );
    run_devd(&format!("local worker=3 --once --tls {directory}/tls")).assert_exit_code(0);
}

#[test]
fn a_directory_from_the_first_release_loads_and_renews() {
    let directory = TestDirectory::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/certificates-v1");
    copy_files(&directory, &["ca.crt", "ca.key"], fixture, "renewed");
    let output = run_devd(&format!("certs {directory}/renewed"));
    assert_eq!(output.assert_exit_code(0).stdout.lines().count(), 2);
    let server = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {fixture}"));
    run_devd(&format!("list --target {} --tls {directory}/renewed", server.address))
        .assert_exit_code(0);
}

#[test]
fn certs_names_the_missing_or_mismatched_half_of_an_authority() {
    let directory = TestDirectory::new();
    for name in ["first", "second"] {
        run_devd(&format!("certs {directory}/{name}")).assert_exit_code(0);
    }
    copy_files(&directory, &["ca.crt"], "first", "certificate");
    copy_files(&directory, &NODE_FILES, "first", "node");
    copy_files(&directory, &["ca.key"], "first", "key");
    copy_files(&directory, &["ca.crt"], "first", "mixed");
    copy_files(&directory, &["ca.key"], "second", "mixed");
    for (name, expected) in [
        ("certificate", "ca.key is missing"),
        ("node", "ca.key is missing"),
        ("key", "ca.crt is missing"),
        ("mixed", "not created together"),
    ] {
        let output = run_devd(&format!("certs {directory}/{name}"));
        assert_contains(&output.assert_exit_code(2).stderr, &[expected]);
    }
}

#[test]
fn validity_covers_the_certificate_and_its_authority() {
    let directory = create_certificates(365);
    let load_tls = |name| Tls::load(directory.path(name)).unwrap();
    assert_eq!(load_tls("valid").expires_at(), get_date(33));
    assert_eq!(load_tls("valid").check_validity(), Ok(()));
    assert_contains(load_tls("expired").check_validity().unwrap_err(), &["tls.crt expired at"]);
    assert_contains(load_tls("future").check_validity().unwrap_err(), &["not valid before"]);

    let expired_ca = create_certificates(-2);
    let tls = Tls::load(expired_ca.path("valid")).unwrap();
    assert_eq!(tls.expires_at(), get_date(-2));
    assert_contains(tls.check_validity().unwrap_err(), &["CA certificate", "expired at"]);
}

#[test]
fn clients_and_servers_warn_from_30_days_before_expiry() {
    let directory = create_certificates(365);
    let server = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/expiring"));
    let get_client_log = |name: &str| {
        let output =
            run_devd(&format!("health --target {} --tls {directory}/{name}", server.address));
        output.assert_exit_code(0).stderr.clone()
    };
    assert_contains(get_client_log("expiring"), &["WARN", "certificate expires at"]);
    assert_eq!(get_client_log("valid"), "");
    server.wait_for_log("certificate expires at");
}

#[test]
fn a_reload_follows_rotation_but_skips_certificates_that_are_not_valid() {
    let directory = create_certificates(365);
    copy_files(&directory, &NODE_FILES, "expiring", "live");
    let server = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/live"));
    let tls = Tls::load(directory.path("live")).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (name, cause) in
        [("expired", "tls.crt expired at"), ("future", "tls.crt is not valid before")]
    {
        copy_files(&directory, &NODE_FILES, name, "live");
        let health = format!("health --target {} --tls {directory}/valid", server.address);
        wait_until("the server's reload", || {
            run_devd(&health).assert_exit_code(0);
            server.find_log_line(cause)
        });
        runtime.block_on(tls.reload());
        assert_eq!(tls.expires_at(), get_date(29));
    }
    copy_files(&directory, &NODE_FILES, "valid", "live");
    wait_until("the new expiry", || {
        runtime.block_on(tls.reload_if_stale());
        (tls.expires_at() == get_date(33)).then_some(())
    });
}

#[test]
fn a_server_denies_each_invalid_client_with_a_cause() {
    let directory = create_certificates(365);
    run_devd(&format!("certs {directory}/foreign")).assert_exit_code(0);
    copy_files(&directory, &NODE_FILES, "foreign", "foreign_leaf");
    copy_files(&directory, &["ca.crt"], "valid", "foreign_leaf");
    let server = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/valid"));
    run_devd(&format!("health --target {} --tls {directory}/valid", server.address))
        .assert_exit_code(0);
    assert_task_state(&server.address, "", "denied", "requires TLS");
    for (name, cause) in [
        ("expired", "this side's certificate has expired"),
        ("misnamed", "must have the name 'devd'"),
        ("foreign", "its certificate is from another authority"),
        ("foreign_leaf", "this side's certificate is from another authority"),
    ] {
        assert_task_state(&server.address, &format!("--tls {directory}/{name}"), "denied", cause);
    }
}

#[test]
fn a_client_denies_each_invalid_server_with_a_cause() {
    let directory = create_certificates(365);
    let flags = format!("--tls {directory}/valid");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // A devd server does not start with an expired certificate, so only the handshake is served.
    for (name, cause) in [("expired", "has expired"), ("misnamed", "lacks the name")] {
        let tls = Tls::load(directory.path(name)).unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = tls.accept(Box::new(stream)).await;
            }
        });
        assert_task_state(&address, &flags, "denied", cause);
    }
    let plaintext_server = Daemon::serve("--listen 127.0.0.1:0");
    assert_task_state(&plaintext_server.address, &flags, "denied", "does not speak TLS");
    let (_listener, address) = bind_silent_listener();
    let flags = format!("{flags} --timeout 1s");
    assert_task_state(&address.to_string(), &flags, "silent", "no TLS handshake");
}

#[test]
fn a_connection_closed_during_the_handshake_is_not_denied() {
    let directory = create_certificates(365);
    // Closing with part of the ClientHello unread sends a reset; closing after all of it, a FIN.
    for read_size in [1, 1 << 16] {
        let (listener, address) = bind_silent_listener();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream.read(&mut vec![0; read_size]);
            }
        });
        let flags = format!("--tls {directory}/valid");
        assert_task_state(&address.to_string(), &flags, "invalid", "closed during the handshake");
    }
}

#[tokio::test]
async fn a_client_with_no_certificate_or_a_stalled_handshake_is_dropped_and_logged() {
    let directory = create_certificates(365);
    let server = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/valid"));
    let mut roots = rustls::RootCertStore::empty();
    roots.add(PemObject::from_pem_file(directory.path("valid/ca.crt")).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connect_tcp = async || tokio::net::TcpStream::connect(&server.address).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut anonymous =
        connector.connect("devd".try_into().unwrap(), connect_tcp().await).await.unwrap();
    assert_contains(anonymous.read_u8().await.unwrap_err(), &["CertificateRequired"]);
    server.wait_for_log("it sent no certificate");

    let mut stalled = connect_tcp().await;
    stalled.write_all(&[0x16]).await.unwrap();
    assert!(stalled.read_u8().await.is_err());
    server.wait_for_log("handshake did not finish");
}

#[test]
fn rotated_files_are_used_without_a_restart() {
    let directory = create_certificates(365);
    run_devd(&format!("certs {directory}/next")).assert_exit_code(0);
    let server = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/valid"));
    let health = format!("health --target {} --tls {directory}/next", server.address);
    run_devd(&health).assert_exit_code(1);
    copy_files(&directory, &NODE_FILES, "next", "valid");
    wait_until("the new certificates", || (run_devd(&health).code == 0).then_some(()));
}

#[test]
fn a_server_does_not_start_with_a_certificate_that_is_not_valid() {
    let directory = create_certificates(365);
    for name in ["expired", "future"] {
        let line = format!("--listen 127.0.0.1:0 --tls {directory}/{name}");
        let mut server = Daemon::spawn(&mut build_command(&line));
        let status = wait_until("the server exits", || server.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(2));
        server.wait_for_log("devd: --tls");
    }
}

#[test]
fn a_check_warns_of_the_certificate_that_a_server_has_now() {
    let directory = create_certificates(365);
    copy_files(&directory, &NODE_FILES, "valid", "node");
    let server = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/node"));
    let get_warning_kinds = || {
        let line = format!("check -o json --target {} --tls {directory}/valid", server.address);
        collect_field(&run_devd(&line).parse_json(0)["warnings"], "kind")
    };
    assert_eq!(get_warning_kinds(), serde_json::json!([]));
    copy_files(&directory, &NODE_FILES, "expiring", "node");
    wait_until("a warning", || (get_warning_kinds()[0] == "certificate").then_some(()));
}

#[test]
fn a_pooled_connection_does_not_hide_a_rotation_to_another_authority() {
    let (directory, other) = (create_certificates(365), create_certificates(365));
    copy_files(&directory, &NODE_FILES, "valid", "node");
    let master = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/valid"));
    let worker = Daemon::serve(&format!("--listen 127.0.0.1:0 --tls {directory}/node"));
    let source = format!("--target {} --cluster worker={}", master.address, worker.address);
    let run_check = || run_devd(&format!("check -o json {source} --tls {directory}/valid"));
    copy_files(&directory, &NODE_FILES, "expiring", "node");
    run_check().assert_exit_code(0);
    for name in NODE_FILES {
        let contents = std::fs::read(other.path("valid").join(name)).unwrap();
        directory.write_file(&format!("node/{name}"), contents);
    }
    wait_until("a failed check", || (run_check().code == 1).then_some(()));
    assert_contains(&run_check().parse_json(1)["findings"], &["another authority"]);
}
