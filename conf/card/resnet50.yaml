licence: Apache-2.0
architecture:
  model_type: resnet
  layer_type: bottleneck
  embedding_size: 64
  depths: [3, 4, 6, 3]
  hidden_sizes: [256, 512, 1024, 2048]
image_processor: {image_processor_type: ConvNextImageProcessor}
text_model:
  model_type: bert
  num_hidden_layers: 6
  hidden_size: 384
  intermediate_size: 1536
  num_attention_heads: 12
