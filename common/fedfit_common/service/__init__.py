"""Plumbing that the site's and the server's services share. The only I/O in this package."""
