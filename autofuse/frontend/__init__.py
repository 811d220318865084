"""Front ends: each turns a user's function into a graph."""
