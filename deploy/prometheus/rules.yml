groups:
  - name: devd
    rules:
      - alert: DevdDown
        expr: up{job=~"devd.*"} == 0
        for: 2m
        annotations:
          summary: "devd on {{ $labels.instance }} cannot be scraped"
      - alert: DevdTasksMissing
        expr: devd_tasks{state!="up"} > 0
        for: 2m
        annotations:
          summary: "{{ $value }} tasks are {{ $labels.state }}; `devd check` lists them"
      - alert: DevdClusterFinding
        expr: devd_findings{kind!~"missing|unhealthy"} > 0
        for: 10m
        annotations:
          summary: "`devd check` has findings of the kind {{ $labels.kind }}"
      - alert: DevdDeviceUnwell
        expr: devd_devices{job="devd", health=~"failed|degraded"} > 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} has a {{ $labels.health }} {{ $labels.type }}"
      - alert: DevdDiscoveryProblem
        expr: devd_discovery_problems{job="devd"} > 0
        for: 5m
        annotations:
          summary: "a driver or a plug-in on {{ $labels.instance }} has failed or timed out"
      - alert: DevdCertificateExpiring
        expr: devd_certificate_expiry_timestamp_seconds{job="devd"} - time() > 0 < 30 * 86400
        annotations:
          summary: "the TLS certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"
      - alert: DevdCertificateExpired
        expr: devd_certificate_expiry_timestamp_seconds{job="devd"} <= time()
        annotations:
          summary: "the TLS certificate of {{ $labels.instance }} has expired, so new connections fail"
