defaults:
  - octap_ground_schema
  - backbone: groundingpi
  - _self_
