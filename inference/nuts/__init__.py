"""Posterior draws by NUTS."""
