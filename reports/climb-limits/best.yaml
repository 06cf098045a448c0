format: 1
summary: Climbed from eureka on quadruped/walk, quadruped/jump, 
  limits/drawer-open, with the grammar proposer.
extends: eureka
choices:
  train.steer: true
