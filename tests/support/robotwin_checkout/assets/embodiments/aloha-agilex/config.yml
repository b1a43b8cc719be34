urdf_path: ./urdf/arms.urdf
gripper_bias: 0.12
