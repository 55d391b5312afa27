"""Asking all sites a question, and adding up their replies."""
