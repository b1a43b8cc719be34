defaults:
  - octap_bench_schema
  - eval: default
  - _self_
