# The paper's data-efficiency curves: RoboCasa-GR1 in distribution, on nested shares of the data.
benchmarks: [robocasa_gr1]
splits: [in_distribution]
percents: [25, 50, 75, 100]
scale_updates: false  # 40,000 at every share, as the paper says. The authors' release scales them.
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
