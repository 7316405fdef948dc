# NFS and SMB in containers, with two controllers for each and the SMB login in Nomad Variables.
# Deploy it twice: with -var mode=controller, and with -var mode=node.
controllers: 2
driver: docker
secrets_from: nomad

backends:
  - backend: nfs
    config: |
      stores:
        default: {server: nas.example.com, share: /export}
  - backend: smb
    config: |
      stores:
        default: {source: //nas.example.com/apps}
