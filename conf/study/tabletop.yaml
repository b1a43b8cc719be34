# Sized for two CPU cores: does pretraining matter, and does it matter which?
benchmarks: [tabletop]
backbones:
  - dinov2_small
  - vit_base
  - dinov2_random: {backbone: dinov2_small, backbone.init: random}
reference: dinov2_small
seeds: [0, 1, 2]
settings:
  policy: small
  collect.tasks: [lift]
