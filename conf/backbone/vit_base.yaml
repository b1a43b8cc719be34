name: vit_base
family: vision_text
model:
  path: google/vit-base-patch16-224
text_model:
  path: sentence-transformers/all-mpnet-base-v2
processor:
  # 8 × 8 patches, as many as dinov2_small has.
  size: {height: 128, width: 128}
