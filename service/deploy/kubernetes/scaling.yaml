apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: clickrate
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: clickrate }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: clickrate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # servers that wait for a first version must not block a node's drain
  selector:
    matchLabels: { app.kubernetes.io/component: server }
