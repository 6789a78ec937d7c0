"""The types and loaders of the tables in the engines' folders."""
