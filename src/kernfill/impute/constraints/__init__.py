"""Parse, search for and enforce constraints on imputed values."""
