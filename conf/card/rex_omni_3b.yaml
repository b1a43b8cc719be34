licence: IDEA License 1.0 and Qwen Research License
pointing: Point to red square.
architecture:  # of its parent, Qwen2.5-VL-3B
  model_type: qwen2_5_vl
  tie_word_embeddings: true
  text_config:
    num_hidden_layers: 36
    hidden_size: 2048
    intermediate_size: 11008
    num_attention_heads: 16
    num_key_value_heads: 2
    vocab_size: 151936
    rms_norm_eps: 1.0e-6
    rope_theta: 1000000.0
    rope_scaling: {type: mrope, mrope_section: [16, 24, 24]}
  vision_config:
    depth: 32
    hidden_size: 1280
    intermediate_size: 3420
    num_heads: 16
    patch_size: 14
    window_size: 112
    fullatt_block_indexes: [7, 15, 23, 31]
    out_hidden_size: 2048
image_processor:
  image_processor_type: Qwen2VLImageProcessor
  patch_size: 14
  size: {shortest_edge: 3136, longest_edge: 12845056}
