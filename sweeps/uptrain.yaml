# Convert a multi-head model to fewer KV heads, and train on for 5% of its budget
# (Ainslie et al., 2023). 12 heads is the control: the same training, with no conversion.
defaults:
  - model: 150m
  - tokenizer: smollm2
  - data: web_and_books
  - recipe: 150m
  - eval: recall

sources:
  web: {max_tokens: 3.2B}

sweep:
  factors:
    uptrain.kv_heads: [12, 3, 1]
    uptrain.method: [mean, first, random]
  seeds: [0, 1, 2]
