defaults:
  - study_schema
  - _self_
