"""A whole federation on one machine, and the example data that it runs on."""
