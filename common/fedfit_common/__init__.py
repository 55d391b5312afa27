"""What sites and the server agree on. Outside `service`, nothing touches a file or a socket."""

__version__ = "0.2.0"
