"""Studies: the config schema, the plan of keyed stages, and running it."""
