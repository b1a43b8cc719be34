name: smolvlm_256m
family: vlm
model:
  path: HuggingFaceTB/SmolVLM-256M-Instruct
processor:
  # One tile of 64 tokens. By default an image is enlarged to 2048 pixels and cut into 17.
  do_image_splitting: false
  size: {longest_edge: 512}
