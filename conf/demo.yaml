defaults:
  - octap_demo_schema
  - benchmark: tabletop
  - policy: small
  - train: ${policy}
  - backbone: dinov2_small
  - eval: default
  - _self_

out: runs/demo
collect:
  tasks: [lift]
