# Its storage class must support flock and atomic renames, as NFSv4 and CephFS do. A mounted bucket does not.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clickrate-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
---
# Your pipeline keeps the click logs to train on here.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clickrate-logs
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 50Gi }
---
# The served log. Its default bound is 10 GiB, which 20 workers can pass by 3.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clickrate-served
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 15Gi }
