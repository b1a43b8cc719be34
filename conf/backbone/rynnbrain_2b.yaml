name: rynnbrain_2b
family: vlm
model:
  path: Alibaba-DAMO-Academy/RynnBrain-2B
