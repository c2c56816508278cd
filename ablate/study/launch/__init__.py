"""Stages to jobs, on this machine or on Slurm."""
