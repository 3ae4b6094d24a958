"""From what users pass (dicts, arrays, sparse matrices, frames) to what kernels read."""
