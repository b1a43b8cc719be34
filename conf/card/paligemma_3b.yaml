licence: Gemma Terms of Use (gated)
question: answer en what color is the square?
architecture:
  model_type: paligemma
  image_token_index: 257152
  projection_dim: 2048
  text_config:
    model_type: gemma
    num_hidden_layers: 18
    hidden_size: 2048
    intermediate_size: 16384
    num_attention_heads: 8
    num_key_value_heads: 1
    head_dim: 256
    vocab_size: 257216
  vision_config:
    model_type: siglip_vision_model
    num_hidden_layers: 27
    hidden_size: 1152
    intermediate_size: 4304
    num_attention_heads: 16
    patch_size: 14
    image_size: 224
    vision_use_head: false
image_processor:
  image_processor_type: SiglipImageProcessor
  size: {height: 224, width: 224}
  image_seq_length: 256
