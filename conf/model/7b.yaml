# OlmPool's model with full multi-head attention.
{vocab_size: 100352, width: 4096, layers: 32, heads: 32, head_dim: 128, kv_heads: 32,
 mlp_width: 11008, window: 4096}
