"""Real daemons on loopback, and stand-ins for what cannot run here. None of it ships."""
