# The agent under another name, on a link that carries other machines' traffic.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../../common]
resources: [../../base/agent]
labels:
  - { pairs: { app: sensor }, includeSelectors: true }
patches:
  - path: sensor.yaml
  - target: { name: agent }
    patch: |
      - { op: replace, path: /metadata/name, value: sensor }
