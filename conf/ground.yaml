defaults:
  - ground_schema
  - backbone: groundingpi
  - _self_
