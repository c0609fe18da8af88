"""What people ask of a store, through `store.Store`. It reads the store alone: no declaration and no Dagster."""
