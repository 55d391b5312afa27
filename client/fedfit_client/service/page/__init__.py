"""The steward's page. It has a port of its own on loopback, apart from the site's API."""
