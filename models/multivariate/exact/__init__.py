"""The posterior and the evidence under each prior, without a sampler."""
