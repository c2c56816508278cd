"""YAML and overrides to typed cells. Only this group composes with Hydra."""
