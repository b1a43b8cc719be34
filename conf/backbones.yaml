defaults:
  - octap_backbones_schema
  - _self_
