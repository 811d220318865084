"""What users hold: jitted functions, workloads, hand schedules and the PyTorch backend."""
