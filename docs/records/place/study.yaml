# Fine-tuning from `lift` against starting afresh, on the same data and updates.
benchmarks: [tabletop]
backbones: [dinov2_small]
ablations:
  - afresh
  - from_lift: {train.init: "runs/lift/tabletop/dinov2_small/seed={seed}"}
reference: afresh
seeds: [0, 1, 2]
splits: [in_distribution]
settings:
  collect.tasks: [place]
  collect.episodes: 500
  policy: tiny
  train.updates: 1000
  eval.episodes: 30
