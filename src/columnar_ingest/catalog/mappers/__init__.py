"""What records mean: from each platform's fields to canonical products, SKUs and attributes."""
