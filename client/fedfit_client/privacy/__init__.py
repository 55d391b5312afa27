"""All that stands between a statistic and the wire."""
