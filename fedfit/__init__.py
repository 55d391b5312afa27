"""Robust and quantile regression across sites that cannot pool their rows."""
