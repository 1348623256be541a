# It holds only the edges' load of the last seconds, so it needs neither a volume nor a replica.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
  labels: { app: redis }
spec:
  replicas: 1
  selector:
    matchLabels: { app: redis }
  template:
    metadata:
      labels: { app: redis }
    spec:
      containers:
        - name: redis
          image: redis:7.2-alpine
          command:
            - redis-server
            - /credentials/redis/redis.conf
            - --port
            - "0"
            - --tls-port
            - "6379"
            - --tls-cert-file
            - /credentials/redis/tls.crt
            - --tls-key-file
            - /credentials/redis/tls.key
            - --tls-auth-clients
            - "no"
            - --protected-mode
            - "no"
            - --save
            - ""
          ports:
            - { name: redis, containerPort: 6379 }
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { cpu: 500m, memory: 256Mi }
          # Any answer will do, and without a password it is a refusal. A TCP probe would log a TLS error each time.
          readinessProbe:
            exec: { command: [redis-cli, --tls, --cacert, /credentials/redis/ca.crt, ping] }
            timeoutSeconds: 5
          livenessProbe:
            exec: { command: [redis-cli, --tls, --cacert, /credentials/redis/ca.crt, ping] }
            timeoutSeconds: 5
          volumeMounts:
            - { name: credentials, mountPath: /credentials/redis, readOnly: true }
      volumes:
        - name: credentials
          secret: { secretName: dohwatch-redis, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: { app: redis }
  ports:
    - { name: redis, port: 6379 }
