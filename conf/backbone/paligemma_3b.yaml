name: paligemma_3b
family: vlm
model:
  path: google/paligemma-3b-pt-224
