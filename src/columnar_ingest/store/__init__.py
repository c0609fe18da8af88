"""Parquet by day, on disk or S3. The library reads and writes it through `partitions.Partitions`."""
