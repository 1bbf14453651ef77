"""The command-line interface: it parses options, calls the library and prints the results."""
