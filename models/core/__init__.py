"""The protocols, the result records and the argument checks that every family uses."""
