# Agents alone, on the small model, which needs no edge: kubectl apply -k k8s/agent-only
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
configMapGenerator:
  - { name: settings, behavior: merge, literals: [DOHWATCH_MODEL=compact] }
patches:
  - target: { labelSelector: "app in (edge, redis, cloud, aggregator, trainer)" }
    patch: &delete |
      $patch: delete
      kind: any
      metadata: { name: any }
  - target: { kind: Service|NetworkPolicy|HorizontalPodAutoscaler|PodDisruptionBudget, name: edge|redis|cloud|aggregator|trainer }
    patch: *delete
  - target: { kind: DaemonSet, name: agent }
    patch: |
      kind: DaemonSet
      metadata: { name: agent }
      spec:
        template:
          spec:
            containers:
              - name: agent
                env:
                  - { name: DOHWATCH_EDGE, $patch: delete }
                  - { name: DOHWATCH_REDIS, $patch: delete }
                  - { name: DOHWATCH_TAKE_BUNDLES, $patch: delete }
                  - { name: DOHWATCH_KEEP_FLOWS, $patch: delete }
