"""The algebra of a normal linear model given its scales.

Integrating out the coefficients leaves two numbers: a log determinant and a penalised sum of
squares. `spectrum` finds them where there is one ridge penalty, and `variance_components` where
there are several. `scales` turns them into a likelihood under each prior of the noise.
"""
