"""The evidence of a model with many latent effects and few other parameters, θ.

`structure` finds the effects, and `banded` factorises their sparse precision. `conditional`
integrates them given θ, without bias, by a `lattice` rule around their Laplace approximation.
`search` climbs to the peak in θ, and `sampling` integrates over θ by importance sampling.
"""
