name: custom
image_size: 224
holdout: 0.1
