"""The running agent: its loop, its pass and its database."""
