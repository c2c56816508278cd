# Learns the toy language in seconds on one core.
{vocab_size: 576, width: 64, layers: 4, heads: 4, head_dim: 16, kv_heads: 4, mlp_width: 176,
 window: 32, rope: {theta: 10000}, recipe: toy}
