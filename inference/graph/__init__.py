"""A PyMC model as NumPy calls on many points at once, without compiling it.

`model` lays a model's variables out as points, and `function` evaluates any graph on a batch of
them: `rules` translates each operation onto a `tape`, and the `interpreter` checks the result
against PyTensor's own. `quadratic`, `sums` and `mixture_components` read structure from a graph.
"""
