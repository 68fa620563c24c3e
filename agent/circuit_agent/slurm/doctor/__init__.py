"""`doctor`'s checks of Slurm."""
