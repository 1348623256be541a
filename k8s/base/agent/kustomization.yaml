apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [agent.yaml]
labels:
  - { pairs: { app: agent }, includeSelectors: true }
