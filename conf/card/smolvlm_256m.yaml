licence: Apache-2.0
architecture:
  model_type: idefics3
  scale_factor: 4
  tie_word_embeddings: false
  text_config:
    model_type: llama
    num_hidden_layers: 30
    hidden_size: 576
    intermediate_size: 1536
    num_attention_heads: 9
    num_key_value_heads: 3
    vocab_size: 49280
    pad_token_id: 2
  vision_config:
    num_hidden_layers: 12
    hidden_size: 768
    intermediate_size: 3072
    num_attention_heads: 12
    patch_size: 16
    image_size: 512
image_processor:
  image_processor_type: Idefics3ImageProcessor
  size: {longest_edge: 2048}
  max_image_size: {longest_edge: 512}
