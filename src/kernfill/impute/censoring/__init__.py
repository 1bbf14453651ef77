"""Censored values: missing values known to lie beyond a limit, such as a detection limit."""
