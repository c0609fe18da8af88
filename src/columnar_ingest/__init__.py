"""Copy catalogues out of APIs, and know whether each copy is whole."""
