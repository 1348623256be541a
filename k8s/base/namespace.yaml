apiVersion: v1
kind: Namespace
metadata:
  name: dohwatch
  labels:
    # Agents need the node's network and a folder of the node, and trainers that folder.
    pod-security.kubernetes.io/enforce: privileged
