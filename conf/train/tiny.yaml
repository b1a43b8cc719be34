# @package _global_
defaults:
  - small

backbone:
  taps: 4
train:
  updates: 1500
  lr: 3.0e-3
