# The flow head against L1 regression on the demo's task, with learning curves.
benchmarks: [tabletop]
backbones: [dinov2_small]
ablations:
  - flow
  - regression: {policy.head: regression}
reference: flow
seeds: [0, 1, 2]
splits: [in_distribution]
settings:
  collect.episodes: 1000
  policy: tiny
  train.keep_every: 250
  eval.checkpoints: [500, 750, 1000]
  eval.episodes: 50
