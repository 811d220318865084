"""The PyTorch importer: from an ATen graph to fusible regions, and from each region to an autofuse graph."""
