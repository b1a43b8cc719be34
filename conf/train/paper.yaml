# @package _global_
backbone:
  mode: finetune
train:
  updates: 40000
  batch_size: 1280
  repeats: 2
  lr: 1.0e-4
  backbone_lr: 1.0e-5
  final_lr: 5.0e-7
  warmup: 0.05
  betas: [0.95, 0.999]
  weight_decay: 1.0e-5
  clip_norm: 1.0
  checkpoint_every: 1000
  log_every: 20
  workers: 8
