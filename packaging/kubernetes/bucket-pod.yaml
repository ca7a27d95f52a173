# A pod that starts warm on any node, from a bucket. It needs no DaemonSet and no hostPath volume, and no GPU.
# The second time, its log says "hit".
apiVersion: v1
kind: Pod
metadata:
  name: kcache-bucket-example
spec:
  restartPolicy: Never
  # On EKS, a service account with a role brings the credentials. Elsewhere, use the Secret below.
  # serviceAccountName: kcache-bucket
  # "cachectl run" waits up to a minute for its uploads after the command has ended.
  terminationGracePeriodSeconds: 90
  securityContext:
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
      command: [/opt/kcache/bin/cachectl, run, --summary, --, sh, -c]
      args:
        - >-
          echo '__global__ void twice(float* x) { x[threadIdx.x] *= 2; }' |
          /opt/kcache/bin/cachectl compile - --arch sm_90
      env:
        - {name: KCACHE_CLUSTER, value: "s3://my-bucket/kcache"}
        - name: KCACHE_SCOPE
          valueFrom:
            secretKeyRef: {name: kcache-scope, key: secret}
        - {name: AWS_REGION, value: us-east-1}
        - {name: XDG_CACHE_HOME, value: /tmp/cache}
        - {name: CUDA_HOME, value: /usr/local/cuda}
      envFrom:
        # This may hold AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL.
        - secretRef: {name: kcache-bucket, optional: true}
      securityContext: *unprivileged
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {memory: 2Gi}
      volumeMounts:
        - {name: kcache, mountPath: /opt/kcache, readOnly: true}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: kcache
      emptyDir: {}
    - name: tmp
      emptyDir: {}
