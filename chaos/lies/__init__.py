"""Origins that lie, and honest ones that must not be taken for liars. Only answers go wrong here, so it is cheap."""
