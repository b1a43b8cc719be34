name: resnet50
family: vision_text
model:
  path: microsoft/resnet-50
text_model:
  path: sentence-transformers/all-MiniLM-L6-v2
processor:
  # The whole image as 8 × 8 cells, as many as dinov2_small has patches.
  size: {height: 256, width: 256}
