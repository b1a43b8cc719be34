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
