"""Formulas and inclusion criteria. Text is parsed into plain terms and is never evaluated."""
