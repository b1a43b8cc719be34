name: gym
image_size: 224
