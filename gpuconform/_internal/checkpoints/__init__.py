"""A model's config, shapes and weights."""
