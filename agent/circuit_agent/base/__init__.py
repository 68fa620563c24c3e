"""What every scheduler and every command builds on."""
