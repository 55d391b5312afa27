"""Solvers for the small problems that methods set up. One algorithm a file."""
