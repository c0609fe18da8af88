"""Both jobs under random faults, checked against the origins' truth. See docs/guarantees.md."""
