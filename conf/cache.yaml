defaults:
  - octap_cache_schema
  - _self_
