defaults:
  - plan_schema
  - _self_
