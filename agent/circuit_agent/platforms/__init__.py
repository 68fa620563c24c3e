"""The systems that run Slurm in a cloud."""
