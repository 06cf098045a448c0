format: 1
summary: Climbed from eureka on minigrid/door-key-5x5, mujoco/inverted-pendulum,
  with the grammar proposer.
extends: eureka
choices: {}
