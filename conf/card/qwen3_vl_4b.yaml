licence: Apache-2.0
architecture:
  model_type: qwen3_vl
  tie_word_embeddings: true
  text_config:
    num_hidden_layers: 36
    hidden_size: 2560
    intermediate_size: 9728
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 151936
    rope_theta: 5000000
    rope_scaling: {rope_type: default, mrope_interleaved: true, mrope_section: [24, 20, 20]}
  vision_config:
    depth: 24
    hidden_size: 1024
    intermediate_size: 4096
    num_heads: 16
    patch_size: 16
    num_position_embeddings: 2304
    deepstack_visual_indexes: [5, 11, 17]
    out_hidden_size: 2560
image_processor:
  image_processor_type: Qwen2VLImageProcessor
  patch_size: 16
  size: {shortest_edge: 65536, longest_edge: 16777216}
