name: groundingpi
family: groundingpi
model:
  path: GroundingPI/GroundingPI
