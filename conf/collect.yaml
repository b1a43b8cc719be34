defaults:
  - collect_schema
  - benchmark: tabletop
  - eval: default
  - _self_
