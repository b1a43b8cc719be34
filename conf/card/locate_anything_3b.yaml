licence: NVIDIA License (non-commercial)
pointing: "Point to: red square."
architecture:
  model_type: locateanything
  image_token_index: 151665
  text_config:
    num_hidden_layers: 36
    hidden_size: 2048
    intermediate_size: 11008
    num_attention_heads: 16
    num_key_value_heads: 2
    vocab_size: 152681
    tie_word_embeddings: true
    rope_theta: 1000000.0
  vision_config:
    num_hidden_layers: 27
    hidden_size: 1152
    intermediate_size: 4304
    num_attention_heads: 16
    patch_size: 14
    init_pos_emb_height: 64
    init_pos_emb_width: 64
