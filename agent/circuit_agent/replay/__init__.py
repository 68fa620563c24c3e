"""`replay`: what happened in some logs, and which nodesets would have been excluded."""
