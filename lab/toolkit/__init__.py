"""Cluster Toolkit's controller scripts around a lab's Slurm: the real ones, or an imitation."""
