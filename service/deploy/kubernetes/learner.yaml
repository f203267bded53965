apiVersion: apps/v1
kind: Deployment
metadata:
  name: clickrate-learner
spec:
  replicas: 1
  strategy: { type: Recreate } # a second learner would be refused while the first runs
  selector:
    matchLabels: { app.kubernetes.io/component: learner }
  template:
    metadata:
      labels: { app.kubernetes.io/component: learner }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60 # for the turn under way. Being killed loses no row
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        # It has no port and no probes. The servers report on it in their metrics.
        - name: learner
          image: localhost/clickrate-trainer
          args: [learn, /served, --out, /data/models, --every, 5m, --window, 10m, --threads, "2"]
          resources:
            requests: { cpu: "1", memory: 8Gi }
            limits: { memory: 8Gi } # as the retraining has: it holds the same model
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /data/models }
            - { name: served, mountPath: /served, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: clickrate-models }
        - name: served
          persistentVolumeClaim: { claimName: clickrate-served, readOnly: true }
        - name: scratch
          emptyDir: {}
