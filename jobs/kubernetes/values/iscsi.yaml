backend: iscsi
image: pannier:local
config:
  stores:
    default:
      portal: 192.0.2.10
controller:
  nodeSelector:
    kubernetes.io/hostname: san
