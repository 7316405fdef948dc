backend: image
image: pannier:local
