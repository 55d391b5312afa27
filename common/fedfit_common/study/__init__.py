"""What an analyst asks for: the study, its options and formulas, and its exact form."""
