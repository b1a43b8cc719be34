embodiment: [aloha-agilex]
render_freq: 0
save_freq: 15
camera: {head_camera_type: D435, wrist_camera_type: D435, collect_head_camera: true, collect_wrist_camera: true}
data_type: {rgb: true, endpose: true, qpos: true}
domain_randomization:
  cluttered_table: true
  random_background: true
  clean_background_rate: 0.02
  random_light: true
  crazy_random_light_rate: 0.02
  random_table_height: 0.03
  random_head_camera_dis: 0
