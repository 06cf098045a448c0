format: 1
summary: Climbed from eureka on metaworld/window-close, metaworld/window-open, 
  metaworld/dial-turn, metaworld/plate-slide, metaworld/faucet-close, 
  metaworld/handle-press, with the grammar proposer.
extends: eureka
choices: {}
