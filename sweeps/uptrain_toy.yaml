# uptrain on the toy language, for a CPU. 4 heads is the control.
defaults:
  - recipe: toy
  - hydra/launcher: joblib

extend: {enabled: false}
eval: {lengths: [64]}

sweep:
  factors:
    uptrain.kv_heads: [4, 2, 1]
    uptrain.method: [mean, first, random]
  seeds: [0, 1, 2]
