# A pod that compiles one kernel through its node's kcached. It needs no GPU. The second time, its log says "hit".
apiVersion: v1
kind: Pod
metadata:
  name: kcache-example
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    # The daemon tells users apart by uid, so give each team its own.
    runAsUser: 1000
    runAsGroup: 1000
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    # An image that has kcache installed needs neither this container nor its volume.
    - name: copy-kcache
      image: kcache:0.3.0
      command: [cp, -R, /opt/kcache/., /copy]
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: kcache, mountPath: /copy}
  containers:
    - name: job
      image: nvidia/cuda:13.0.1-runtime-ubuntu24.04
      # For a program of your own, write: [/opt/kcache/bin/cachectl, run, --summary, --, python, train.py]
      command: [sh, -c]
      args:
        - >-
          echo '__global__ void twice(float* x) { x[threadIdx.x] *= 2; }' |
          /opt/kcache/bin/cachectl compile - --arch sm_90
      env:
        # With this set, the pod starts no daemon of its own while the node's is away.
        - {name: KCACHE_SOCKET, value: /run/kcache/kcached.sock}
        # The daemon has no toolkit of its own, so "cachectl compile" must name one. "cachectl run" does not need this.
        - {name: CUDA_HOME, value: /usr/local/cuda}
        # Triton's kernels and runs of nvcc are cached only among the pods that have the same secret.
        - name: KCACHE_SCOPE
          valueFrom:
            secretKeyRef: {name: kcache-scope, key: secret, optional: true}
      securityContext: *unprivileged
      resources:
        requests: {cpu: 100m, memory: 512Mi}
        limits: {memory: 512Mi}
      volumeMounts:
        # This is the folder, because a daemon that restarts makes a new socket. It is read-only, because whoever
        # can replace the socket can give any code to the node's other pods.
        - {name: kcache-socket, mountPath: /run/kcache, readOnly: true}
        - {name: kcache, mountPath: /opt/kcache, readOnly: true}
        - {name: tmp, mountPath: /tmp}
  volumes:
    # With this type, the pod also starts on a node where the daemon has not yet run.
    - name: kcache-socket
      hostPath: {path: /run/kcache, type: DirectoryOrCreate}
    - name: kcache
      emptyDir: {}
    - name: tmp
      emptyDir: {}
