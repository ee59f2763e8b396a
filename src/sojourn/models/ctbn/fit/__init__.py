"""Learning a network from users' observations."""
