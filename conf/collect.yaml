defaults:
  - collect_schema
  - benchmark: tabletop
  - _self_
