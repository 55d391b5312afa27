"""What the server's dashboard and the steward's page share. They load nothing from other hosts."""
