apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devd
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: devd }
  template:
    metadata:
      labels: { app.kubernetes.io/name: devd }
    spec:
      # All pods form one job, so give each distinct node pool its own nodeSelector and service.
      automountServiceAccountToken: false
      enableServiceLinks: false # Service link variables would collide with the DEVD_ prefix.
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: devd
          image: devd
          args: [serve, --cluster, "worker=dns:devd:2222", --http, ":8080"]
          env:
            - { name: DEVD_TLS, value: /tls }
            # The page and the metrics are plaintext. Restrict this to your nodes and Prometheus.
            - { name: DEVD_HTTP_ALLOW, value: "10.0.0.0/8" }
          ports:
            - { name: grpc, containerPort: 2222 }
            - { name: http, containerPort: 8080 }
          # Exec probes run inside the pod, so the kubelet's address need not be allowlisted.
          readinessProbe:
            exec: { command: [devd, health] }
            timeoutSeconds: 5
          livenessProbe:
            exec: { command: [devd, health] }
            timeoutSeconds: 5
            periodSeconds: 30
          # No limits: devd would report them as the CPU's memory and quota.
          resources:
            requests: { cpu: 10m, memory: 32Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          secret: { secretName: devd-tls, defaultMode: 288 } # 0440
