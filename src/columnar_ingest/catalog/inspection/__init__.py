"""`inspect`: what a flow would make of a feed, and a mapping for a layout that no format fits."""
