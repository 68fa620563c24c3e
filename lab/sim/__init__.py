"""A seeded simulation: the real agent, model and plan, in a hostile world."""
