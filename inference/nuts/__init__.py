"""Posterior draws by NUTS, with their diagnostics and the groups that ArviZ reads."""
