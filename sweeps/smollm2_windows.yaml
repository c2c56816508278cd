# A real model on a CPU. What does it cost SmolLM2-135M to get windows on a quarter of its layers,
# with and without a larger RoPE theta, after a few steps at 2K? The text is Python's own library;
# give yours with sources.train.files=PATH.
defaults:
  - data: local
  - eval: none

start: {model: HuggingFaceTB/SmolLM2-135M}
model: {window: 512}
sources:
  train: {files: "${ablate.stdlib:}/*.py", validation_share: 5%}
extend:
  length: 2k
  batch_tokens: 2k
  tokens: 4096
  lr: 5e-5
  mixture: [{source: train, min_length: 2k}]
eval:
  tasks: [ruler_niah_single_1]
  define: {ruler_niah_single_1: {new_tokens: 10}}
  samples: 12
  validation_tokens: 2048

sweep:
  factors:
    model.window_ratio: [0, 0.25]
    extend.rope.theta: [100000, 400000]
  seeds: [0, 1]
