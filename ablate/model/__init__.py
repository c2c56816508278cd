"""One decoder whose ablation axes are fields, with its kernels and accounting."""
