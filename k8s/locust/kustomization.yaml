# A minute of load on the agents of a running deployment: kubectl apply -k k8s/locust
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../common]
resources: [locust.yaml]
