"""The hook: what runs in Cluster Toolkit's own Python, and installing it there."""
