# kubectl apply -k k8s. The parts are in base/, where overlays can build on them; docs/deployment.md explains.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
