# Validation loss only.
tasks: []
