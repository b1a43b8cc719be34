# Half of `small`'s depth on half of its taps, and twice as wide.
defaults:
  - small

width: 64
heads: 4
ffn_width: 128
blocks: 8
tokens_per_tap: 16
