# The study behind the stored root `version_1`. Neither may change. It states what a preset would give,
# so that presets can.
defaults:
  - data: local
  - recipe: none
  - eval: none

name: formats
precision: fp32
model:
  {vocab_size: 576, width: 4, layers: 2, heads: 2, head_dim: 2, kv_heads: 1, mlp_width: 8,
   window_ratio: 0.5, window: 16, tie_embeddings: true, rope: {theta: 10000}}
sources:
  train: {files: [], toy: {documents: 20, length: 32}, validation_share: 10%}
pretrain: {length: 32, batch_tokens: 64, tokens: 128, warmup_steps: 1, decay: constant}
extend: {length: 64, batch_tokens: 64, tokens: 128, warmup_steps: 1}
eval: {tasks: [toy_recall], lengths: [64], samples: 6}
runtime: {device: cpu}
wandb: {mode: disabled}
