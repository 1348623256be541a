"""The functions that `import dohwatch` offers."""

from dohwatch.runtime import platforms

if not platforms.SUPPORTED:
    raise ImportError(f"dohwatch: {platforms.REFUSAL}")
