"""The Cloud Run functions."""
