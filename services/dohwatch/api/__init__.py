"""The functions that `import dohwatch` offers."""
