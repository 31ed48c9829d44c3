"""The evidence of a model with many latent effects and few other parameters, θ.

`structure` finds the effects, and `newton` their Laplace approximation. `conditional` integrates
them given θ, without bias, by a `lattice` rule around it. `search` climbs to the peak in θ, in
the coordinates of a `chart`. `transport` fits a density there, and `sampling` integrates over θ by
importance sampling.
"""
