# The flow head against L1 regression on `lift`, with learning curves.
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
  data.stride: 4  # so that a policy which is asked every four steps has seen such frames
  train.updates: 1000
  train.keep_every: 250
  eval.checkpoints: all
  eval.episodes: 30
