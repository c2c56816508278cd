# early_extension on the toy language, for a CPU.
defaults:
  - recipe: toy
  - hydra/launcher: joblib

sweep:
  factors:
    model.kv_heads: [4, 1]
    model.window_ratio: [0, 0.75]
    extend.after: [100%, 50%]
  seeds: [0, 1]
