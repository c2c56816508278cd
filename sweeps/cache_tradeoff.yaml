# Which way of shrinking the KV cache costs least? 150M parameters, extended to 32K.
# The cache's precision applies only when scoring, so it adds no training.
defaults:
  - model: 150m
  - tokenizer: smollm2
  - data: web_and_books
  - recipe: 150m
  - eval: recall

sources:
  web: {max_tokens: 3.2B}
eval: {probes: true, speed: true}

sweep:
  factors:
    attention:
      mha: {}
      gqa: {model.kv_heads: 3}
      mqa: {model.kv_heads: 1}
      latent: {model.latent_rank: 256}
    model.window_ratio: [0, 0.75]
    eval.cache_bits: [16, 8, 4]
  seeds: [0, 1, 2]
