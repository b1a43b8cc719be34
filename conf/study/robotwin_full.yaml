# The paper's RoboTwin 2.0 table, Full: trained and tested on clean and randomised scenes.
benchmarks: [robotwin]
splits: [in_distribution]
backbones:
  - groundingpi
  - qwen3_vl_4b
  - paligemma_3b
  - rex_omni_3b
  - locate_anything_3b
  - rynnbrain_2b
  - wan22_ti2v_5b
  - cosmos_predict25
reference: groundingpi
seeds: [0, 1, 2, 3, 4]
