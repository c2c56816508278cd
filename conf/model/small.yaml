# Real text on a CPU.
{vocab_size: 49152, width: 128, layers: 4, heads: 4, head_dim: 32, kv_heads: 4, mlp_width: 352,
 window: 256, tie_embeddings: true, rope: {theta: 10000}}
