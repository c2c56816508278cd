# OlmPool's 19 distinct architectures and its recipe (Bertsch et al., arXiv 2608.10296).
# Unlike there, sizes are matched, initial values are shared, training is in bf16 throughout,
# and no outlier step is skipped. The cells are no factorial, so report with --formula.
defaults:
  - model: 7b
  - tokenizer: dolma2
  - data: dolma3
  - recipe: olmpool
  - eval: helmet

sweep:
  cells:
    - {model: {kv_heads: 32}}
    - {model: {kv_heads: 16}}
    - {model: {kv_heads: 8}}
    - {model: {kv_heads: 8}, pretrain.length: 4k}
    - {model: {kv_heads: 4}}
    - {model: {kv_heads: 8, qk_norm: layerwise}}
    - {model: {kv_heads: 32, qk_norm: layerwise, norm_order: post}}
    - {model: {kv_heads: 32, qk_norm: layerwise, norm_order: post}, pretrain.length: 4k}
    - {model: {kv_heads: 8, qk_norm: layerwise, norm_order: post}}
    - {model: {kv_heads: 8, qk_norm: headwise, layers: 36}}
    - {model: {kv_heads: 32, window_ratio: 0.75}}
    - {model: {kv_heads: 8, window_ratio: 0.75}}
    - {model: {kv_heads: 32, window_ratio: 0.75, qk_norm: layerwise}}
    - {model: {kv_heads: 32, window_ratio: 0.75, qk_norm: layerwise, norm_order: post}}
    - {model: {kv_heads: 32, window_ratio: 0.75, qk_norm: layerwise, norm_order: post},
       pretrain.length: 4k}
    - {model: {kv_heads: 8, window_ratio: 0.75, qk_norm: layerwise, norm_order: post}}
    - {model: {kv_heads: 8, window_ratio: 0.75, qk_norm: layerwise, norm_order: post},
       pretrain.length: 4k}
    - {model: {kv_heads: 32, window_ratio: 0.75, qk_norm: headwise, norm_order: post}}
    - {model: {kv_heads: 8, window_ratio: 0.75, qk_norm: headwise, norm_order: post}}
