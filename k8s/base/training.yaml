# Federated training. Nothing trains until a terminal node is also labelled dohwatch/training=true.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: trainer
  labels: { app: trainer }
spec:
  selector:
    matchLabels: { app: trainer }
  template:
    metadata:
      labels: { app: trainer }
    spec: # a pod of its own, so that it has neither the node's network nor a capability
      nodeSelector: { dohwatch/role: terminal, dohwatch/training: "true" }
      containers:
        - name: trainer
          image: dohwatch-training
          args: [trainer]
          envFrom:
            - configMapRef: { name: settings }
          env:
            - { name: DOHWATCH_EDGE, value: "aggregator:50051" }
            - { name: DOHWATCH_EPSILON, value: "3" }
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { cpu: "1", memory: 1536Mi }
          volumeMounts:
            - { name: credentials, mountPath: /credentials/terminal, readOnly: true }
            - { name: state, mountPath: /var/lib/dohwatch }
            - { name: scratch, mountPath: /tmp }
      volumes: # `credentials` is in common/node-credentials.yaml
        - name: state # the agent's. It holds the ledger, whose loss would refund the privacy budget.
          hostPath: { path: /var/lib/dohwatch, type: Directory }
        - name: scratch
          emptyDir: { sizeLimit: 1Gi }
---
# A round's updates must all meet at one edge, and the others come and go with the load.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aggregator
  labels: { app: aggregator }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: aggregator }
  template:
    metadata:
      labels: { app: aggregator }
    spec:
      nodeSelector: { dohwatch/role: edge }
      tolerations:
        - { key: dohwatch/role, value: edge, effect: NoSchedule }
      containers:
        - name: aggregator
          image: dohwatch
          args: [edge]
          envFrom:
            - configMapRef: { name: settings }
          env:
            - { name: DOHWATCH_CLOUD, value: "cloud:50052" }
            - { name: DOHWATCH_TERMINALS, value: "1" } # how many nodes train
            - { name: DOHWATCH_METRICS_PORT, value: "9100" }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9100 }
          resources:
            requests: { cpu: 50m, memory: 256Mi }
            limits: { cpu: "1", memory: 768Mi }
          readinessProbe:
            httpGet: { scheme: HTTPS, port: metrics, path: /readyz }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { scheme: HTTPS, port: metrics, path: /healthz }
            initialDelaySeconds: 60
            timeoutSeconds: 5
          volumeMounts:
            - { name: credentials, mountPath: /credentials/edge, readOnly: true }
            - { name: scratch, mountPath: /var/lib/dohwatch, subPath: state }
            - { name: scratch, mountPath: /tmp, subPath: tmp }
      volumes:
        - name: credentials
          secret: { secretName: dohwatch-edge, defaultMode: 0440 }
        - name: scratch
          emptyDir: { sizeLimit: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: aggregator
spec:
  selector: { app: aggregator }
  ports:
    - { name: grpc, port: 50051 }
    - { name: metrics, port: 9100 }
