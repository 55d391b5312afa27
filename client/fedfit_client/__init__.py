"""A site: its tables, sums over their rows, policy, audit log and REST service."""
