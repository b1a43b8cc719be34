defaults:
  - octap_inspect_schema
  - benchmark: tabletop
  - policy: paper
  - _self_
