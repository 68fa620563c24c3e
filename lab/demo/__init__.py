"""`make demo`: one story, told on real Slurm clusters where that can be done, and otherwise on simulated ones."""
