# Sized for two CPU cores: a vision model against a VLM, on a task that needs colour and shape.
benchmarks: [tabletop]
backbones:
  - dinov2_small
  - smolvlm_256m:  # 12 × 12 patches, at an eighth of the cost of its own 512 pixels
      backbone.processor.size.longest_edge: 192
      backbone.processor.max_image_size.longest_edge: 192
reference: dinov2_small
seeds: [0, 1, 2, 3, 4]
names: {dinov2_small: DINOv2-small, smolvlm_256m: SmolVLM-256M}
settings:
  collect.tasks: [select]
  backbone.taps: 4
  policy: small
  policy.blocks: 8
  policy.tokens_per_tap: 16
  policy.width: 64
  policy.heads: 4
  policy.ffn_width: 128
  train.lr: 3.0e-3
  train.updates: 7000
  eval.episodes: 20
