"""The ways of reaching a site. Only this folder knows which kind a link is."""
