{vocab_size: 49152, width: 2048, layers: 16, heads: 16, head_dim: 128, kv_heads: 16,
 mlp_width: 5504, window: 4096}
