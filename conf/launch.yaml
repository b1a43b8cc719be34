# What a Hydra launcher sweeps over: the number of a task. Octap keeps its own logs.
defaults:
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

task: 0
hydra:
  output_subdir: null
  job:
    name: octap
  sweep:
    dir: .
    subdir: .
