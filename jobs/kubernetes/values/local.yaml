backend: local
image: pannier:local
