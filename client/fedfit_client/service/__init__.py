"""The site as a service: REST, dialling out, and what stands in front of both."""
