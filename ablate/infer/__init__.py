"""Cached inference: prefill, decoding and scoring."""
