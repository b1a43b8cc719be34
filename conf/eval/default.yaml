episodes: 100
seed: 0
control: none
videos: 1
