backend: smb
image: pannier:local
config:
  stores:
    default:
      source: //nas.example.com/apps
# kubectl create secret generic pannier-smb-login --namespace pannier --from-file secrets.yaml
existingSecret: pannier-smb-login
windows:
  enabled: true
  image: pannier:windows
