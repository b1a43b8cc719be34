defaults:
  - octap_study_schema
  - _self_
