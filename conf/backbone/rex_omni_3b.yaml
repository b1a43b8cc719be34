name: rex_omni_3b
family: vlm
model:
  path: IDEA-Research/Rex-Omni
