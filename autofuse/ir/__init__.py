"""Tensor graphs, the algebra of their extents and indices, and their schedules."""
