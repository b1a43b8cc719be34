defaults:
  - octap_collect_schema
  - benchmark: tabletop
  - eval: default
  - _self_
