"""Validates the files in deploy/ with Prometheus, systemd and a real Kubernetes API server."""

import urllib.request

from harness import (
    DEVD,
    ROOT,
    Process,
    allocate_address,
    run_command,
    run_devd_json,
    start_server,
    wait_until,
)

DEPLOY = ROOT / "deploy"


def test_promtool_accepts_the_metrics_and_the_rules(tmp_path):
    http_address = allocate_address()
    run_command(DEVD, "certs", tmp_path / "tls")
    tls_flags = ["--tls", tmp_path / "tls"]
    with start_server(
        "--listen", allocate_address(), "--simulate", "GPU=1", "--http", http_address, *tls_flags
    ) as server:
        run_devd_json("list", "--target", server.address, *tls_flags)
        metrics = urllib.request.urlopen(f"http://{http_address}/metrics?cluster=1").read().decode()
    run_command("promtool", "check", "metrics", input=metrics)
    assert (
        "7 rules found"
        in run_command("promtool", "check", "config", DEPLOY / "prometheus/scrape.yml").stdout
    )
    run_command("promtool", "test", "rules", ROOT / "tests/deploy/rules_test.yml")
    for metric_name in [
        "devd_tasks{",
        "devd_findings{",
        "devd_devices{",
        "devd_discovery_problems",
        "devd_certificate_expiry_timestamp_seconds",
    ]:
        assert (
            metric_name in metrics and metric_name in (DEPLOY / "prometheus/rules.yml").read_text()
        )


def test_systemd_accepts_the_unit(tmp_path):
    unit = (DEPLOY / "systemd/devd.service").read_text().replace("/usr/bin/devd", DEVD)
    (tmp_path / "devd.service").write_text(unit)
    assert (
        "devd.service"
        not in run_command(
            "systemd-analyze", "verify", "--man=no", tmp_path / "devd.service"
        ).stderr
    )


def test_kubernetes_accepts_the_manifests_under_its_restricted_policy(tmp_path):
    etcd_client_url, etcd_peer_url, api_address = (
        f"http://{allocate_address()}",
        f"http://{allocate_address()}",
        allocate_address(),
    )
    host, port = api_address.split(":")
    run_command("openssl", "genrsa", "-out", tmp_path / "key", "2048")
    (tmp_path / "tokens").write_text("test,admin,1,system:masters\n")
    etcd_flags = [
        f"--data-dir={tmp_path}/etcd",
        f"--listen-client-urls={etcd_client_url}",
        f"--advertise-client-urls={etcd_client_url}",
    ]
    etcd_flags += [f"--listen-peer-urls={etcd_peer_url}", "--log-level=error"]
    api_server_flags = [
        f"--etcd-servers={etcd_client_url}",
        f"--bind-address={host}",
        f"--secure-port={port}",
        f"--cert-dir={tmp_path}",
    ]
    api_server_flags += [
        f"--advertise-address={host}",
        "--endpoint-reconciler-type=none",
        f"--token-auth-file={tmp_path}/tokens",
    ]
    api_server_flags += [
        f"--service-account-{flag}-file={tmp_path}/key" for flag in ["key", "signing-key"]
    ]
    api_server_flags += [
        "--service-account-issuer=https://issuer.example",
        "--service-cluster-ip-range=192.0.2.0/24",
    ]

    def run_kubectl(*arguments):
        flags = [
            f"--server=https://{api_address}",
            "--token=test",
            "--insecure-skip-tls-verify",
            f"--cache-dir={tmp_path}/cache",
        ]
        return run_command("kubectl", *flags, "--warnings-as-errors", *arguments).stdout

    with Process("etcd", *etcd_flags), Process("kube-apiserver", *api_server_flags):
        wait_until(lambda: run_kubectl("get", "--raw", "/readyz") == "ok")
        for overlay, kind in [("base", "daemonset"), ("nvidia", "daemonset"), ("job", "job")]:
            run_kubectl("create", "namespace", overlay)
            run_kubectl("label", "namespace", overlay, "pod-security.kubernetes.io/warn=restricted")
            apply_output = run_kubectl(
                "apply", "--validate=strict", "-n", overlay, "-k", DEPLOY / "kubernetes" / overlay
            )
            assert kind in apply_output and "service/" in apply_output
