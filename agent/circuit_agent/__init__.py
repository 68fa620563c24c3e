"""The agent that runs beside a scheduler, and the command line."""
