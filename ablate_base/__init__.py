"""What `ablate`, `evals` and `analysis` all need. It imports only the standard library."""
