format: 1
summary: Climbed from eureka on metaworld/reach, metaworld/window-open, 
  metaworld/dial-turn, metaworld/plate-slide, metaworld/button-press-wall, 
  metaworld/coffee-push, with the grammar proposer.
extends: eureka
choices:
  select.strategy: islands
