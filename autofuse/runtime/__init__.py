"""Compiles programs, caches their binaries and launches them on the caller's arrays."""
