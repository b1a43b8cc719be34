defaults:
  - octap_plan_schema
  - _self_
