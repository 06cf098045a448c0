format: 1
summary: Writes every reward from scratch, without feedback, on Eureka's budget. The baseline to beat.
paper: none; a control
extends: eureka
choices:
  generate.reflection: false
  select.strategy: independent
