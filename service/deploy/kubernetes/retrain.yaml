apiVersion: batch/v1
kind: CronJob
metadata:
  name: clickrate-retrain
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 72000 # a stuck run must not hold off the next day's
      template:
        metadata:
          labels: { app.kubernetes.io/component: trainer }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: trainer
              image: localhost/clickrate-trainer
              # Pruning comes first, so that a full volume cannot stop it. Status 3 is a version that was published
              # but not made live, and a retry would only publish it again. Of the 15, up to 8 are the learner's.
              command:
                - sh
                - -ec
                - |
                  clickrate prune /data/models --keep 15
                  clickrate train /logs --out /data/models "$@" || [ $? -eq 3 ]
                - retrain
              args: [--threads, "4"]
              resources:
                requests: { cpu: "4", memory: 8Gi }
                limits: { memory: 8Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: models, mountPath: /data/models }
                - { name: logs, mountPath: /logs, readOnly: true }
                - { name: scratch, mountPath: /tmp }
          volumes:
            - name: models
              persistentVolumeClaim: { claimName: clickrate-models }
            - name: logs
              persistentVolumeClaim: { claimName: clickrate-logs, readOnly: true }
            - name: scratch
              emptyDir: {}
