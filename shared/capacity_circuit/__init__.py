"""What the functions and the agent share: the model, Google's formats and the stores."""
