"""Linear regression with group terms, or with a known noise sd for each row."""
