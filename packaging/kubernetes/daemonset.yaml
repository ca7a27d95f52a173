# One kcached on each node, which serves the node's pods at /run/kcache/kcached.sock.
apiVersion: v1
kind: Namespace
metadata:
  name: kcache
  labels:
    # No stricter level allows hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kcached
  namespace: kcache
data:
  kcached.toml: |
    socket = "/run/kcache/kcached.sock"
    # The daemon makes these two folders itself, so that they get stricter modes than the volumes around them.
    admin_socket = "/run/kcache-admin/socket/kcached.sock"
    store = "/var/cache/kcache/store"

    # Each pod sends the toolkit of its own image. This needs Landlock in the node's kernel.
    adopt = "anyone"
    # Pods with the same uid trust each other's digests of files. This stops that, and makes each hit much slower.
    #trust_stat = false

    max_size = "10 GiB"
    workers = 4
    stop_timeout = "30s"
    metrics = "0.0.0.0:9464"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kcached
  namespace: kcache
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kcached}
  updateStrategy:
    # Two daemons cannot share a store, so the old one must end before the new one starts.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kcached}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      # Process 1 is then the pod's own init, which reaps the workers whose parent has ended. kcached would not.
      shareProcessNamespace: true
      # This is longer than stop_timeout.
      terminationGracePeriodSeconds: 45
      securityContext:
        # No other pod or account of the node should have this uid.
        runAsUser: 50464
        runAsGroup: 50464
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet creates a hostPath folder for root, and does not apply fsGroup to it.
        - name: own-folders
          image: kcache:0.3.0
          command: [chown, "50464:50464", /run/kcache, /var/cache/kcache]
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 32Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/kcache}
            - {name: store, mountPath: /var/cache/kcache}
      containers:
        - name: kcached
          image: kcache:0.3.0
          args: [--config, /etc/kcache/kcached.toml]
          env:
            # The probes and "kubectl exec" use the admin socket, whose connections no other pod can use up.
            - {name: KCACHE_ADMIN_SOCKET, value: /run/kcache-admin/socket/kcached.sock}
          ports:
            - {name: metrics, containerPort: 9464}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            # There is no limit for the processor, because a quota that compiles have used up would also stall hits.
            requests: {cpu: 500m, memory: 8Gi}
            limits: {memory: 8Gi}
          # Kubernetes's gRPC probe cannot reach a Unix socket.
          startupProbe:
            exec: {command: [cachectl, status]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            exec: {command: [cachectl, status]}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          volumeMounts:
            - {name: socket, mountPath: /run/kcache}
            - {name: admin-socket, mountPath: /run/kcache-admin}
            - {name: store, mountPath: /var/cache/kcache}
            - {name: settings, mountPath: /etc/kcache, readOnly: true}
      volumes:
        - name: socket
          hostPath: {path: /run/kcache, type: DirectoryOrCreate}
        - name: store
          hostPath: {path: /var/cache/kcache, type: DirectoryOrCreate}
        - name: admin-socket
          emptyDir: {}
        - name: settings
          configMap: {name: kcached}
