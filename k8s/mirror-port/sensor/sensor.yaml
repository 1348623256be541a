apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  template:
    spec:
      nodeSelector: { dohwatch/role: sensor }
      tolerations:
        - { key: dohwatch/role, value: sensor, effect: NoSchedule }
      containers:
        - name: agent
          env:
            - { name: DOHWATCH_INTERFACE, value: eth1 } # the one that the mirror port feeds
            - { name: DOHWATCH_NO_PROMISCUOUS, value: "false" }
            - { name: DOHWATCH_CAPTURE_WORKERS, value: "2" }
            - { name: DOHWATCH_BUFFER_MIB, value: "256" }
            - { name: DOHWATCH_KEEP_FLOWS, value: "0" }
          resources: # reserved in full: a sensor that has to wait for a core drops packets
            requests: { cpu: "3", memory: 3Gi }
            limits: { cpu: "3", memory: 3Gi }
