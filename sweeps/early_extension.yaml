# Does a short extension early in pretraining rank architectures as one at the end does?
# Each architecture is pretrained once, at a constant rate, and extended from three points.
defaults:
  - model: 150m
  - tokenizer: smollm2
  - data: web_and_books
  - recipe: 150m
  - eval: recall

sources:
  web: {max_tokens: 3.2B}
pretrain: {decay: constant}

sweep:
  factors:
    model.kv_heads: [12, 3]
    model.window_ratio: [0, 0.75]
    extend.after: [100%, 50%, 25%]
  seeds: [0, 1, 2]
