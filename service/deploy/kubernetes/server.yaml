apiVersion: apps/v1
kind: Deployment
metadata:
  name: clickrate
spec:
  # No replicas: each apply would undo the autoscaler's choice.
  selector:
    matchLabels: { app.kubernetes.io/component: server }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  template:
    metadata:
      labels: { app.kubernetes.io/component: server }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # the Service would set CLICKRATE_PORT to tcp://...
      terminationGracePeriodSeconds: 40 # the drain, then at most 21 s for requests in flight
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: clickrate, app.kubernetes.io/component: server }
      containers:
        - name: server
          image: localhost/clickrate
          args: [serve, /data/models]
          env:
            # One for each requested CPU. With no CPU limit to go by, it would start one for each of the node's.
            - { name: CLICKRATE_WORKERS, value: "2" }
            # Requests go on arriving until every proxy has dropped the endpoint.
            - { name: CLICKRATE_DRAIN_SECONDS, value: "10" }
            - { name: CLICKRATE_LOG_DIR, value: /served }
          envFrom:
            - secretRef: { name: clickrate, optional: true }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 300 # a large version is read whole, to verify it
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            # 2 GiB, and for each worker an item cache of 512 MiB for each of three versions: live, canary and loading.
            requests: { cpu: "2", memory: 5Gi }
            limits: { memory: 5Gi } # a CPU limit would throttle, and that shows in p99
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /data/models, readOnly: true }
            - { name: served, mountPath: /served }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: clickrate-models, readOnly: true }
        - name: served
          persistentVolumeClaim: { claimName: clickrate-served }
---
apiVersion: v1
kind: Service
metadata:
  name: clickrate
spec:
  selector: { app.kubernetes.io/component: server }
  ports:
    - { name: http, port: 8000, targetPort: http }
