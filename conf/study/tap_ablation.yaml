# Which of the backbone's blocks should the head read?
benchmarks:
  - robotwin_clean: {benchmark: robotwin, benchmark.scenes: clean}
backbones: [groundingpi]
ablations:
  - by_depth
  - last_block: {backbone.tap_choice: last}
  - final_eight: {backbone.tap_choice: final}
  - bin_means: {backbone.tap_choice: bin_means}
reference: by_depth
seeds: [0, 1, 2, 3, 4]
