"""The ways of reaching a site."""
