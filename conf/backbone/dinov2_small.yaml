name: dinov2_small
family: vision_text
model:
  path: facebook/dinov2-small
text_model:
  path: sentence-transformers/all-MiniLM-L6-v2
processor:
  # The whole image as 8 × 8 patches. The stock centre crop would cut off the table's edges.
  size: {height: 112, width: 112}
  do_center_crop: false
