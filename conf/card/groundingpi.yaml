licence: Apache-2.0 and Kimi K3 License
pointing: "Point to: red square."
architecture:
  model_type: groundingpi
  image_token_id: 151655
  text_config:
    num_hidden_layers: 36
    hidden_size: 2560
    intermediate_size: 9728
    num_attention_heads: 32
    num_key_value_heads: 8
    head_dim: 128
    vocab_size: 152670
    tie_word_embeddings: false
    rope_parameters: {rope_type: default, rope_theta: 5000000}
  vision_config:
    num_hidden_layers: 27
    hidden_size: 1024
    intermediate_size: 4096
    num_attention_heads: 12
    qkv_hidden_size: 1536
    patch_size: 14
    init_pos_emb_height: 64
    init_pos_emb_width: 64
    projector_hidden_size: 4096
    projector_ln_eps: 1.0e-5
