"""Long-context architecture ablations: train, extend and score matched models."""
