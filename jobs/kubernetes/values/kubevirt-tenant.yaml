backend: kubevirt
image: pannier:local
kubevirt:
  cluster: tenant
