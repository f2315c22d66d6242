# A DNS record for each pod, which `dns:` reads. It needs no access to the Kubernetes API.
apiVersion: v1
kind: Service
metadata:
  name: devd
spec:
  clusterIP: None
  publishNotReadyAddresses: true # An unready pod must remain in the listing.
  selector: { app.kubernetes.io/name: devd }
  ports:
    - { name: grpc, port: 2222 }
    - { name: http, port: 8080 }
