# For `promtool test rules`, whose clock starts at the Unix epoch.
rule_files: [../../deploy/prometheus/rules.yml]
evaluation_interval: 1h

tests:
  - name: a certificate that expires on day 32
    interval: 5m
    input_series:
      - series: devd_certificate_expiry_timestamp_seconds{job="devd", instance="gpu01"}
        values: 2764800x9600
    alert_rule_test:
      - { eval_time: 1d, alertname: DevdCertificateExpiring, exp_alerts: [] }
      - eval_time: 3d
        alertname: DevdCertificateExpiring
        exp_alerts:
          - exp_labels: { job: devd, instance: gpu01 }
            exp_annotations:
              summary: the TLS certificate of gpu01 expires in 29d 0h 0m 0s
      - { eval_time: 31d, alertname: DevdCertificateExpired, exp_alerts: [] }
      - { eval_time: 33d, alertname: DevdCertificateExpiring, exp_alerts: [] }
      - eval_time: 33d
        alertname: DevdCertificateExpired
        exp_alerts:
          - exp_labels: { job: devd, instance: gpu01 }
            exp_annotations:
              summary: the TLS certificate of gpu01 has expired, so new connections fail
