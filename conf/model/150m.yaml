{vocab_size: 49152, width: 768, layers: 12, heads: 12, head_dim: 64, kv_heads: 12, mlp_width: 2048,
 window: 1024}
