# The paper's RoboCasa-GR1 table: in distribution, and on the three held-out suites.
benchmarks: [robocasa_gr1]
splits: [in_distribution, unseen_appearance, unseen_combinations, unseen_object_types]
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
