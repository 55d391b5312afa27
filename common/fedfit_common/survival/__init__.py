"""The arithmetic of times to an event, which sites and the server share."""
