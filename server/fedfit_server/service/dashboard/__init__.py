"""The dashboard: pages rendered on the server, which load nothing from any other host."""
