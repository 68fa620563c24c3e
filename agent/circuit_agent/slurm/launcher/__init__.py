"""The agent's half of the resume program: giving it its orders, and clearing up after it."""
