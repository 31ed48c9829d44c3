"""Fit a density that can be drawn from, and evaluated, to weighted points.

It is a `mixture` with one `flow` for each of the points' `clusters`. A flow standardises the group
effects of a `hierarchy`, regresses each block of its `layout` on the earlier ones, and last
removes skew by `sinh_arcsinh`.
"""
