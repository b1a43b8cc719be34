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
