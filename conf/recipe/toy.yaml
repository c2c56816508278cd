# @package _global_
precision: fp32
init: {std: 0.06}
match: {multiple: 1, tolerance: 0.2%}
pretrain:
  {length: 64, batch_tokens: 1024, tokens: 409600, lr: 3e-3, usual_warmup_steps: 20, decay: constant}
extend:
  length: 512
  batch_tokens: 4096
  tokens: 163840
  lr: 2e-3
  usual_warmup_steps: 5
  rope: {theta: 1e6}
runtime: {device: cpu}
