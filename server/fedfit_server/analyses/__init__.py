"""What a study asks of the sites, from its first question to its result."""
