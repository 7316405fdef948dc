backend: beegfs
image: pannier:local
config:
  stores:
    default:
      sysMgmtdHost: mgmtd.example.com
      volDirBasePath: /kubernetes
