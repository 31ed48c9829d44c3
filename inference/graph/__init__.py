"""A PyMC model as batched NumPy, held against PyTensor's own evaluation."""
