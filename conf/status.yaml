defaults:
  - octap_status_schema
  - _self_
