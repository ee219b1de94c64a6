# Headless, so that its name resolves to every worker, and each worker has a name of its own.
apiVersion: v1
kind: Service
metadata:
  name: workers
spec:
  clusterIP: None
  # A pod that is terminating is not ready, but must keep its name while its clients move their work off it.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tensorwire-worker
  ports:
    - {name: rpc, port: 50052}
    - {name: metrics, port: 9464}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: worker
spec:
  serviceName: workers
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorwire-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensorwire-worker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: tensorwire:cuda
          args: [--cache-size, 60G]
          env:
            - {name: TENSORWIRE_KEY_FILE, value: /etc/tensorwire/key}
          ports:
            - {name: rpc, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          # The first start on a GPU includes its self-test.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/tensorwire, readOnly: true}
            - {name: cache, mountPath: /var/cache/tensorwire}
      volumes:
        - name: key
          secret: {secretName: tensorwire-key, defaultMode: 288}  # 0440
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 64Gi}
