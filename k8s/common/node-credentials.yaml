# Each node has credentials of its own, which `dohwatch credentials --terminal NODE --kubernetes` puts there.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: await-credentials
          image: dohwatch
          command:
            - sh
            - -c
            - |
              trap exit TERM
              test -e /credentials/terminal/complete ||
                echo "waiting for: dohwatch credentials DIR --terminal $NODE --host agent --image IMAGE --kubernetes"
              until test -e /credentials/terminal/complete; do sleep 1; done
          env:
            - name: NODE
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            limits: { cpu: 100m, memory: 32Mi }
          volumeMounts:
            - { name: credentials, mountPath: /credentials/terminal, readOnly: true }
      volumes:
        - name: credentials
          hostPath: { path: /var/lib/dohwatch-credentials, type: DirectoryOrCreate }
