defaults:
  - backbones_schema
  - _self_
