defaults:
  - octap_serve_schema
  - _self_
