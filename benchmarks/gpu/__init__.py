"""Cases at real size, which need a GPU, torch and transformers, and nothing to download."""
