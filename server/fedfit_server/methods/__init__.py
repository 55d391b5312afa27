"""Methods: each drives the rounds of a federation, and is deterministic given the totals."""
