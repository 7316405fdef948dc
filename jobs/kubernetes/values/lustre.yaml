backend: lustre
image: pannier:local
config:
  stores:
    default:
      exaFS: mgs.example.com@tcp:/fs/kubernetes
