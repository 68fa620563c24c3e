"""Google's Cluster Toolkit."""
