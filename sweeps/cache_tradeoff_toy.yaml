# cache_tradeoff on the toy language, for a CPU.
defaults:
  - recipe: toy
  - hydra/launcher: joblib

eval: {probes: true, speed: true}

sweep:
  factors:
    attention:
      mha: {}
      gqa: {model.kv_heads: 2}
      mqa: {model.kv_heads: 1}
      latent: {model.latent_rank: 24}
    model.window_ratio: [0, 0.75]
    eval.cache_bits: [16, 4]
  seeds: [0, 1]
