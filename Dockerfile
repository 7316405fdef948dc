# `make image` builds bin/pannier and then this.
ARG BASE=debian:stable-slim

# Pannier is static and mounts by system call. With the host's / at /host it also runs the host's programs.
FROM scratch AS bare
COPY bin/pannier /pannier
ENTRYPOINT ["/pannier"]

# This one formats disks where the host has no mkfs, and trusts the public certificate authorities.
FROM $BASE
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates e2fsprogs xfsprogs \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
COPY bin/pannier /pannier
ENTRYPOINT ["/pannier"]
