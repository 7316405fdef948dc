# Pannier is static and mounts by system call, so the image needs nothing else. `make image` builds it.
FROM scratch
COPY bin/pannier /pannier
ENTRYPOINT ["/pannier"]
