name: locate_anything_3b
family: locate_anything
model:
  path: nvidia/LocateAnything-3B
