"""Read table files and parse their cells into typed columns."""
