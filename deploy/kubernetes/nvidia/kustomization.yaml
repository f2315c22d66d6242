# The DaemonSet for NVIDIA nodes. It lists every GPU without reserving any.
# A request for nvidia.com/gpu would take a GPU from the jobs. Instead, NVIDIA's runtime injects the
# devices and NVML because of the two variables. Where the runtime is set to ignore them in
# unprivileged containers, the GPUs are reported as hidden.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: devd
      spec:
        template:
          spec:
            runtimeClassName: nvidia
            nodeSelector: { nvidia.com/gpu.present: "true" }
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: devd
                env:
                  - { name: NVIDIA_VISIBLE_DEVICES, value: all }
                  - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
