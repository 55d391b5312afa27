"""The dashboard: pages rendered on the server, which load nothing from any other host."""

from fedfit_server.service.dashboard.app import mount

__all__ = ["mount"]
