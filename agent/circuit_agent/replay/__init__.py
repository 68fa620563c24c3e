"""`replay`: what happened in some logs, and what the circuit would have done."""
