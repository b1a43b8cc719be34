defaults:
  - octap_demo_schema
  - benchmark: tabletop
  - policy: tiny
  - train: ${policy}
  - backbone: dinov2_small
  - eval: default
  - _self_

out: runs/demo
collect:
  tasks: [lift]
  episodes: 1000
