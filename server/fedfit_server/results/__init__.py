"""What a run yields, and the ways of showing it."""
