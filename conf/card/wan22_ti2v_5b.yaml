licence: Apache-2.0
architecture:
  num_layers: 30
  num_attention_heads: 24
  attention_head_dim: 128
  ffn_dim: 14336
  in_channels: 48
  out_channels: 48
  text_dim: 4096
  freq_dim: 256
  patch_size: [1, 2, 2]
vae:
  base_dim: 160
  decoder_base_dim: 256
  z_dim: 48
  is_residual: true
  in_channels: 12
  out_channels: 12
  patch_size: 2
  scale_factor_spatial: 16
text_model:
  model_type: umt5
  num_layers: 24
  d_model: 4096
  d_kv: 64
  num_heads: 64
  d_ff: 10240
  vocab_size: 256384
