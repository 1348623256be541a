apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../common]
resources:
  - namespace.yaml
  - agent
  - edge.yaml
  - redis.yaml
  - cloud.yaml
  - training.yaml
  - network-policies.yaml
configMapGenerator:
  - name: settings # for every service; a change restarts them
    literals:
      - DOHWATCH_HOST=0.0.0.0 # or :: in an IPv6 cluster
      - DOHWATCH_CREDENTIALS=/credentials
      - DOHWATCH_STATE=/var/lib/dohwatch/state
      - DOHWATCH_MODEL=paper # the deep model, whose tail the edges run. The overlay agent-only uses compact
      - DOHWATCH_LOG_FORMAT=json
  - name: lists
    files: [lists/allow.csv, lists/resolvers.txt]
    options: { disableNameSuffixHash: true } # agents read a change without a restart
