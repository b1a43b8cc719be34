name: wan22_ti2v_5b
family: wan
model:
  path: Wan-AI/Wan2.2-TI2V-5B-Diffusers
