apiVersion: v1
kind: Namespace
metadata:
  name: dohwatch
  labels:
    # Agents need the node's network and two folders of the node, and trainers those folders.
    pod-security.kubernetes.io/enforce: privileged
