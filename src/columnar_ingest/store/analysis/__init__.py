"""What `Store` answers beyond a scan. It reads the store alone: no pipeline and no Dagster."""
