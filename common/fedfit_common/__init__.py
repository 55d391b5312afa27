"""What sites and the server agree on. Nothing here touches a file or a socket."""

__version__ = "0.1.0"
