defaults:
  - train_schema
  - backbone: ???
  - benchmark: tabletop
  - policy: paper
  - train: ${policy}  # each head brings the recipe that suits it
  - _self_
