# @package _global_
benchmark:
  name: robocasa_gr1
data:
  augment: true
