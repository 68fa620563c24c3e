"""The resume program, which Slurm runs in front of Cluster Toolkit's.

It obeys the agent's orders, and leaves a record of each launch. Every launch waits for it to start,
so it imports neither pydantic nor click until a script is running.
"""
