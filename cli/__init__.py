"""The command line: reading files, arguments and printing."""
