"""Text to token stores to packed batches."""
