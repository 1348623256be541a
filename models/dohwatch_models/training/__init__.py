"""Training and export. The only part of dohwatch that imports torch (extra `train`)."""
