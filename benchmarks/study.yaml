# The `study` case. Its corpus is given on the command line.
defaults:
  - data: local
  - recipe: none
  - eval: none

model:
  {vocab_size: 576, width: 128, layers: 4, heads: 2, head_dim: 64, kv_heads: 2, mlp_width: 352,
   window: 512}
match: {tolerance: 1%}
pretrain: {length: 1k, batch_tokens: 4k, tokens: 32768, lr: 1e-3, warmup_steps: 2, z_loss: 0}
extend: {batch_tokens: 8k, tokens: 16384, lr: 3e-4, warmup_steps: 0, z_loss: 0}
eval:
  tasks: [synthetic_multikey]
  define: {synthetic_multikey: {new_tokens: 20}}
  lengths: [8k]
  samples: 6
  before_extension: false
  validation_tokens: 0
wandb: {mode: disabled}

sweep:
  factors:
    model.kv_heads: [2, 1]
    model.window_ratio: [0, 0.75]
    model.qk_norm: [none, headwise]
    extend.length: [4k, 8k]
