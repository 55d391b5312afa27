"""The sums that a site works out over its rows."""
