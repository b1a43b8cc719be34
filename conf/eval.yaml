defaults:
  - eval_schema
  - eval: default
  - _self_
