"""What Compute Engine sells: families, what is offered where, and list prices."""
