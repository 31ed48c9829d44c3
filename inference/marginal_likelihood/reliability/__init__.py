"""The checks that an estimate must pass to be called reliable."""
