# @package _global_
benchmark:
  name: robotwin
  scenes: all
  actions: ee
data:
  augment: true
