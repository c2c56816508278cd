"""The wandb mirror."""
