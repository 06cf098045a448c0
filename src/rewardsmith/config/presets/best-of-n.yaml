format: 1
summary: Independent samples with no feedback, on the same budget. The baseline that a method must beat.
paper: none
extends: eureka
choices:
  select.strategy: independent
