"""The coordinator: links to sites, methods, results, run store, REST and dashboard."""
