apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  template:
    spec:
      nodeSelector: { dohwatch/role: terminal }
      hostNetwork: true # to see the node's traffic
      dnsPolicy: ClusterFirstWithHostNet # or the names of Services would not resolve
      initContainers:
        # The kubelet makes a node's folder as root, and fsGroup does not apply to it.
        - name: own-state
          image: dohwatch
          command: [chown, "10001:10001", /var/lib/dohwatch]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [CHOWN] }
          resources:
            limits: { cpu: 100m, memory: 32Mi }
          volumeMounts:
            - { name: state, mountPath: /var/lib/dohwatch }
      containers:
        - name: agent
          image: dohwatch
          command: [dohwatch-capture, agent]
          envFrom:
            - configMapRef: { name: settings }
          env:
            - { name: DOHWATCH_INTERFACE, value: any }
            - { name: DOHWATCH_NO_PROMISCUOUS, value: "true" }
            - { name: DOHWATCH_ALLOW, value: /lists/allow.csv }
            - { name: DOHWATCH_RESOLVERS, value: /lists/resolvers.txt }
            - { name: DOHWATCH_EDGE, value: "edge:50051" }
            - { name: DOHWATCH_REDIS, value: "rediss://redis:6379" }
            - { name: DOHWATCH_TAKE_BUNDLES, value: "true" }
            - { name: DOHWATCH_KEEP_FLOWS, value: "100000" } # on the node, for its trainer
            - name: DOHWATCH_ZONE
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" } }
            - name: DOHWATCH_WEBHOOK
              valueFrom: { secretKeyRef: { name: dohwatch-webhook, key: url, optional: true } }
          ports:
            - { name: https, containerPort: 8000 }
          securityContext:
            # Without root, NET_RAW comes from a file capability, which some runtimes ignore if this is false.
            # There is nothing else to gain: all others are dropped, and the image has no set-id program.
            allowPrivilegeEscalation: true
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [NET_RAW] }
          resources:
            requests: { cpu: 200m, memory: 512Mi }
            limits: { cpu: "1", memory: 1536Mi }
          # The Service drops a pod while it is being stopped, not before, so callers still arrive for a moment.
          lifecycle:
            preStop: { sleep: { seconds: 5 } }
          startupProbe:
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /readyz }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /healthz }
            timeoutSeconds: 5
            failureThreshold: 6 # a restart loses open connections, so a busy minute must not cause one
          volumeMounts:
            - { name: credentials, mountPath: /credentials/terminal, readOnly: true }
            - { name: state, mountPath: /var/lib/dohwatch }
            - { name: lists, mountPath: /lists, readOnly: true }
            - { name: uploads, mountPath: /tmp }
      volumes: # `credentials` is in common/node-credentials.yaml
        # Findings and the privacy ledger stay with the node when a pod is replaced.
        - name: state
          hostPath: { path: /var/lib/dohwatch, type: DirectoryOrCreate }
        - name: lists
          configMap: { name: lists }
        - name: uploads
          emptyDir: { sizeLimit: 2Gi }
---
# For /classify from inside the cluster, with the key in the Secret dohwatch-client, which opens nothing else.
# Each agent has its own findings and its own key to them, so open a page by its pod.
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  ports:
    - { name: https, port: 8000, targetPort: https }
