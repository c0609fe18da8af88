"""From canonical batches to committed rows: hash, compare, guard, write."""
