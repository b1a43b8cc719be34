licence: Apache-2.0
architecture:
  model_type: vit
  num_hidden_layers: 12
  hidden_size: 768
  num_attention_heads: 12
  intermediate_size: 3072
  patch_size: 16
  image_size: 224
image_processor: {image_processor_type: ViTImageProcessor}
text_model:
  model_type: mpnet
  num_hidden_layers: 12
  hidden_size: 768
  intermediate_size: 3072
  num_attention_heads: 12
