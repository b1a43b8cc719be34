# The paper's RoboTwin 2.0 table, Clean2Random: trained on clean scenes, tested on randomised ones.
benchmarks:
  - robotwin_clean: {benchmark: robotwin, benchmark.scenes: clean}
splits: [clean2random]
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
