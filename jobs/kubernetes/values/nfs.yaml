backend: nfs
image: pannier:local
config:
  stores:
    default:
      server: nas.example.com
      share: /export
      mountOptions: [vers=4.2]
