apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cloud
  labels: { app: cloud }
spec:
  replicas: 1
  serviceName: cloud
  selector:
    matchLabels: { app: cloud }
  template:
    metadata:
      labels: { app: cloud }
    spec:
      containers:
        - name: cloud
          image: dohwatch
          args: [cloud]
          envFrom:
            - configMapRef: { name: settings }
          env:
            - { name: DOHWATCH_METRICS_PORT, value: "9100" }
          ports:
            - { name: grpc, containerPort: 50052 }
            - { name: metrics, containerPort: 9100 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { cpu: "1", memory: 1Gi }
          startupProbe:
            httpGet: { scheme: HTTPS, port: metrics, path: /healthz }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { scheme: HTTPS, port: metrics, path: /readyz }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { scheme: HTTPS, port: metrics, path: /healthz }
            timeoutSeconds: 5
          volumeMounts:
            - { name: credentials, mountPath: /credentials/cloud, readOnly: true }
            - { name: state, mountPath: /var/lib/dohwatch }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: credentials
          secret: { secretName: dohwatch-cloud, defaultMode: 0440 }
        - name: scratch
          emptyDir: { sizeLimit: 1Gi }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 1Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: cloud
spec:
  selector: { app: cloud }
  ports:
    - { name: grpc, port: 50052 }
    - { name: metrics, port: 9100 }
