# Do shared KV heads, sliding windows and QK norm cost more together than apart?
# 1B parameters, pretrained at 8K, then extended to 32K and on to 64K.
defaults:
  - model: 1b
  - tokenizer: smollm2
  - data: web_and_books
  - recipe: 1b
  - eval: synthetic

extend:
  via: [32k]
eval:
  lengths: [8k, 32k, 64k]

sweep:
  factors:
    model.kv_heads: [16, 4]
    model.window_ratio: [0, 0.75]
    model.qk_norm: [none, layerwise]
  seeds: [0, 1, 2]
