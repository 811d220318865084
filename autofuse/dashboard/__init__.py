"""Read-only web pages over the tuning database."""
