# A pod may do only what a policy here allows. Most network plugins cannot tell a pod on the host's network from
# its node, so no rule can name agents as a source: the ports that they use are left to TLS and passwords.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-by-default
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# For the plugins that do apply policies to agents, whose callers and webhook may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agent
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [agent, sensor] }]
  ingress: [{ ports: [{ port: 8000 }] }]
  egress: [{}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: edge
spec:
  podSelector: { matchLabels: { app: edge } }
  ingress: [{ ports: [{ port: 50051 }] }]
  egress:
    - { to: [{ podSelector: { matchLabels: { app: redis } } }], ports: [{ port: 6379 }] }
    - { to: [{ podSelector: { matchLabels: { app: cloud } } }], ports: [{ port: 50052 }] }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
spec:
  podSelector: { matchLabels: { app: redis } }
  ingress: [{ ports: [{ port: 6379 }] }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cloud
spec:
  podSelector: { matchLabels: { app: cloud } }
  ingress:
    - from: [{ podSelector: { matchExpressions: [{ key: app, operator: In, values: [edge, aggregator] }] } }]
      ports: [{ port: 50052 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aggregator
spec:
  podSelector: { matchLabels: { app: aggregator } }
  ingress:
    - { from: [{ podSelector: { matchLabels: { app: trainer } } }], ports: [{ port: 50051 }] }
  egress:
    - { to: [{ podSelector: { matchLabels: { app: cloud } } }], ports: [{ port: 50052 }] }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trainer
spec:
  podSelector: { matchLabels: { app: trainer } }
  egress:
    - { to: [{ podSelector: { matchLabels: { app: aggregator } } }], ports: [{ port: 50051 }] }
---
# To any address, since clusters keep their DNS in different places, some on each node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: NotIn, values: [redis, cloud] }]
  egress: [{ ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }] }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: monitoring
spec:
  podSelector: {}
  ingress:
    - from: [{ namespaceSelector: { matchLabels: { dohwatch/monitoring: "true" } } }]
      ports: [{ port: 9100 }]
