"""From captures to judged connections."""

from dohwatch.scanning.scan import Scan

__all__ = ["Scan"]
