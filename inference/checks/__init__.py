"""Samplers and simulations held against exact or claimed answers."""
