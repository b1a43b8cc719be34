name: qwen3_vl_4b
family: vlm
model:
  path: Qwen/Qwen3-VL-4B-Instruct
processor:
  size: {shortest_edge: 50176, longest_edge: 262144}  # in pixels of area, as the authors ran it
