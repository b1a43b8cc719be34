defaults:
  - octap_eval_schema
  - eval: default
  - _self_
