"""Draws with the groups that ArviZ needs to criticise a model."""
