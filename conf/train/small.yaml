# @package _global_
defaults:
  - paper

backbone:
  mode: frozen
data:
  augment: false  # so that taps can be cached
  stride: ${policy.horizon}  # the frames at which a policy that plays whole chunks is asked again
train:
  updates: 3000
  batch_size: 32
  lr: 4.0e-3
  betas: [0.9, 0.95]
  checkpoint_every: 250
  workers: 0
