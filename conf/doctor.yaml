defaults:
  - octap_doctor_schema
  - backbone: null
  - benchmark: null
  - policy: small
  - eval: default
  - _self_
