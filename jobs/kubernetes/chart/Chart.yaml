apiVersion: v2
name: pannier
description: Pannier, a CSI plugin for folders, file servers and disks
type: application
version: 0.1.0
kubeVersion: ">=1.31.0-0"
