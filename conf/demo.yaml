defaults:
  - demo_schema
  - backbone: dinov2_small
  - benchmark: tabletop
  - policy: small
  - train: ${policy}
  - eval: default
  - _self_

out: runs/demo
collect:
  tasks: [lift]
