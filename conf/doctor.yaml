defaults:
  - doctor_schema
  - backbone: null
  - policy: small
  - _self_
