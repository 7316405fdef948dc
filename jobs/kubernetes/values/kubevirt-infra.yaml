backend: kubevirt
image: pannier:local
kubevirt:
  cluster: infra
  kubeconfig:
    secret: tenant-kubeconfig
  labels:
    tenant: blue
