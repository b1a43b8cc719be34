name: cosmos_predict25
family: cosmos
model:
  path: nvidia/Cosmos-Predict2.5-2B
  revision: diffusers/base/post-trained
