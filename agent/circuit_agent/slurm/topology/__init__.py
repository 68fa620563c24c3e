"""Keeping Slurm's topology in line with where the VMs are."""
