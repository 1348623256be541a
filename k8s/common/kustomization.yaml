# What holds for every workload.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: dohwatch
images: # name your registry here
  - { name: dohwatch, newName: dohwatch, newTag: 0.4.0 }
  - { name: dohwatch-training, newName: dohwatch-training, newTag: 0.4.0 }
  - { name: dohwatch-loadtest, newName: dohwatch-loadtest, newTag: 0.4.0 }
patches:
  - { target: { kind: DaemonSet }, path: node-credentials.yaml }
  - target: { kind: DaemonSet|Deployment|StatefulSet|Job }
    patch: |
      - { op: add, path: /spec/template/spec/automountServiceAccountToken, value: false }
      # A Service's variables, such as DOHWATCH_PORT, could be taken for settings.
      - { op: add, path: /spec/template/spec/enableServiceLinks, value: false }
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001 # Secrets belong to root, and are readable through this group
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: { type: RuntimeDefault }
  - target: { kind: DaemonSet|Deployment|StatefulSet|Job, labelSelector: "app notin (agent, sensor)" }
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: { drop: [ALL] }
