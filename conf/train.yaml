defaults:
  - octap_train_schema
  - benchmark: tabletop
  - policy: paper
  - train: ${policy}  # each head brings the recipe that suits it
  - backbone: ???  # after the recipe, so that a file's own `mode` wins
  - _self_
