# The image that daemonset.yaml and pod.yaml name. Its context is the unpacked tarball:
#
#   packaging/build-tarball.sh
#   tar -xzf dist/kcache-0.3.0-x86_64.tar.gz -C dist
#   docker build -f packaging/kubernetes/Dockerfile -t kcache:0.3.0 dist/kcache-0.3.0-x86_64
#
# It has no CUDA toolkit, because the daemon adopts those that the pods bring.
FROM debian:12.11-slim
COPY . /opt/kcache
ENV PATH=/opt/kcache/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER 50464:50464
ENTRYPOINT ["kcached"]
