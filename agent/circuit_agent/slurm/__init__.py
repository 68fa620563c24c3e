"""Slurm: reading it, planning for it, and changing it."""
