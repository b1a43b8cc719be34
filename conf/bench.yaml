defaults:
  - bench_schema
  - eval: default
  - _self_
