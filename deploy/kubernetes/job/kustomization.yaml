# A training job that starts only once all its pods have joined, each with 8 healthy GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
images:
  - { name: devd, newName: registry.example/devd, newTag: "0.1.0" }
  - { name: trainer, newName: registry.example/trainer }
