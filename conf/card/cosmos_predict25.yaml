licence: NVIDIA Open Model License (gated)
architecture:
  num_layers: 28
  num_attention_heads: 16
  attention_head_dim: 128
  mlp_ratio: 4.0
  in_channels: 17
  out_channels: 16
  adaln_lora_dim: 256
  text_embed_dim: 1024
  max_size: [128, 240, 240]
  patch_size: [1, 2, 2]
  rope_scale: [1.0, 3.0, 3.0]
  concat_padding_mask: true
  extra_pos_embed_type: null
  use_crossattn_projection: true
  crossattn_proj_in_channels: 100352
  encoder_hidden_states_channels: 1024
vae: {base_dim: 96, z_dim: 16}
text_model:  # of Cosmos-Reason1's parent, Qwen2.5-VL-7B
  model_type: qwen2_5_vl
  text_config:
    num_hidden_layers: 28
    hidden_size: 3584
    intermediate_size: 18944
    num_attention_heads: 28
    num_key_value_heads: 4
    vocab_size: 152064
    rope_scaling: {type: mrope, mrope_section: [16, 24, 24]}
  vision_config: {depth: 32, hidden_size: 1280, intermediate_size: 3420, num_heads: 16, out_hidden_size: 3584}
