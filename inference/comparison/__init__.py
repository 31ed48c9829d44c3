"""Models of the same observations, compared by their evidence."""
