"""From a site's raw table to the numbers of a design, one chunk of rows at a time."""
