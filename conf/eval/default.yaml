seed: 0
control: none
videos: 1
