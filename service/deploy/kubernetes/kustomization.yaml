apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: clickrate
labels:
  - pairs: { app.kubernetes.io/name: clickrate }
    includeSelectors: true
resources: [namespace.yaml, volumes.yaml, server.yaml, scaling.yaml, retrain.yaml, learner.yaml]
