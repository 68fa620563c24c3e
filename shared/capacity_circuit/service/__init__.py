"""What the functions do with a message."""
