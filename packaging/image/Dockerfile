# Adds a warm cache to an image that has your program and kcache. The build needs no GPU.
#
#   docker build -f packaging/image/Dockerfile --build-arg BASE=my-app --build-arg ARCHS=sm_80,sm_90 -t my-app:warm .
#
# The context must have kernels.toml, which "cachectl run --record" has written in a container of that image.
ARG BASE

# The toolkit's copy and the store stay behind in this stage.
FROM ${BASE} AS warming
ARG ARCHS
# What a bundle of the base image serves would be missing from the new one.
ENV KCACHE_BUNDLES=""
COPY kernels.toml /tmp/kernels.toml
RUN cachectl warm /tmp/kernels.toml --arch "$ARCHS" --driver any \
 && cachectl export /tmp/kernels.bundle \
 && cachectl stop \
 && chmod a+r /tmp/kernels.bundle

FROM ${BASE}
COPY --from=warming /tmp/kernels.bundle /kernels.bundle
ENV KCACHE_BUNDLES=/kernels.bundle
# These two fail if they cannot write a cache of their own, which is in the home folder by default.
ENV CUPY_CACHE_DIR=/tmp/cupy TRITON_CACHE_DIR=/tmp/triton
# This replaces the ENTRYPOINT and the CMD of the base image. If it has them, repeat both after the "--".
ENTRYPOINT ["cachectl", "run", "--"]
