# devd on every node. Push the image where your nodes can pull it, set its name below, and then:
#   devd certs certs && kubectl create secret generic devd-tls \
#     --from-file=certs/ca.crt --from-file=certs/tls.crt --from-file=certs/tls.key
#   kubectl apply -k deploy/kubernetes/base
#   kubectl exec daemonset/devd -- devd check --target localhost:2222
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, daemonset.yaml]
images:
  - { name: devd, newName: registry.example/devd, newTag: "0.1.0" }
