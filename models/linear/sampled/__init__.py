"""The forms that drive the samplers for a linear regression without group terms."""
