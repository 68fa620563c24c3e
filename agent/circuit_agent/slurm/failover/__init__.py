"""Excluding a nodeset that cannot launch VMs, moving its jobs, and probing it."""
