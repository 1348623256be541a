apiVersion: batch/v1
kind: Job
metadata:
  name: locust
  labels: { app: locust }
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: { app: locust }
    spec:
      restartPolicy: Never
      containers:
        - name: locust
          image: dohwatch-loadtest
          args: [--headless, --only-summary, --host=https://agent:8000, --users=50, --spawn-rate=50, --rate=100]
          env:
            - { name: LOCUST_RUN_TIME, value: 60s }
            - { name: DOHWATCH_CREDENTIALS, value: /credentials/client }
          resources:
            requests: { cpu: 500m, memory: 128Mi }
            limits: { cpu: "1", memory: 512Mi }
          volumeMounts:
            - { name: credentials, mountPath: /credentials/client, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: credentials
          secret: { secretName: dohwatch-client, defaultMode: 0440 }
        - name: scratch
          emptyDir: { sizeLimit: 64Mi }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: locust
spec:
  podSelector: { matchLabels: { app: locust } }
  egress: [{ ports: [{ port: 8000 }] }]
