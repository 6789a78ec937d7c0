"""Matrix products in each format, with their inputs and references."""
