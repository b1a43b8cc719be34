licence: Apache-2.0
architecture:
  model_type: dinov2
  num_hidden_layers: 12
  hidden_size: 384
  num_attention_heads: 6
  patch_size: 14
  image_size: 518
image_processor: {image_processor_type: BitImageProcessor}
text_model:
  model_type: bert
  num_hidden_layers: 6
  hidden_size: 384
  intermediate_size: 1536
  num_attention_heads: 12
