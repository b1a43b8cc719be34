# The same network, narrow enough to train on two CPU cores.
defaults:
  - paper

width: 32
heads: 2
ffn_width: 64
planning_tokens: 1
max_positions: 64
positions: all
resampler_init: sharp
dropout: 0.0
horizon: 8
normalisation: z_score
