"""Random tests. pytest draws a seeded sample; `--examples N` draws more, and `python -m tests.fuzz` many more."""
