"""The bridge to lm-eval: its tasks on our models, and our tasks on its back ends."""
