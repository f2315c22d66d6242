apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true # A pod is not ready while its init container runs.
  selector: { batch.kubernetes.io/job-name: train }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: check
          image: devd
          # Kubernetes sets the rank, JOB_COMPLETION_INDEX. `env` adds the size and the coordinator.
          args: [check, --join, --expect, GPU=8, --wait, 10m]
          env: &rendezvous
            - { name: MASTER_ADDR, value: train-0.train }
            - { name: MASTER_PORT, value: "29500" }
            - { name: WORLD_SIZE, value: "4" }
          # The pod's GPUs are allocated to this container, then reused by the main container.
          resources: &gpus
            limits: { nvidia.com/gpu: 8 }
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: train
          image: trainer
          env: *rendezvous
          resources: *gpus
          securityContext: *restricted
