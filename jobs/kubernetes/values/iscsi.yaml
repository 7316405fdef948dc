backend: iscsi
image: pannier:local
config:
  stores:
    default:
      portal: san.example.com
controller:
  nodeSelector:
    kubernetes.io/hostname: san
