# A toy: a 0.3M-parameter model learns to look up facts at 64 tokens, and is extended to 512.
# It runs the same code as a large study. Its effects say nothing about real models.
defaults:
  - recipe: toy
  - hydra/launcher: joblib

sweep:
  factors:
    model.kv_heads: [4, 1]
    model.window_ratio: [0, 0.75]
    model.qk_norm: [none, headwise]
  seeds: [0, 1]
