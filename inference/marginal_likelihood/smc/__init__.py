"""Tempered sequential Monte Carlo, followed by importance sampling.

Each of the independent `runs` finds the posterior by `tempering`, with particles that mix by
`moves`. It then estimates the evidence by `importance` sampling, helped by `hamiltonian` chains
where the weights have a heavy tail. `diagnostics` holds the runs against each other.
"""
