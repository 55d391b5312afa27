"""Speed and memory, measured. `make benchmark`; docs/performance.md holds the results."""
