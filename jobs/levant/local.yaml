# Each client's own disk, as the plugins pannier-local-alpha and pannier-local-beta.
backends:
  - backend: local
    nodes: [alpha, beta]
