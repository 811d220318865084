"""What the commands of `autofuse.cli` do and print."""
