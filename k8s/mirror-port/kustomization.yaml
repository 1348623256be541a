# Everything in k8s/, and a sensor on each node labelled dohwatch/role=sensor: kubectl apply -k k8s/mirror-port
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, sensor]
