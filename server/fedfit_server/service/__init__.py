"""The deployed server: its coordinator, store, REST API and dashboard."""
