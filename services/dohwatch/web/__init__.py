"""The agent over HTTP: /classify, the page and its routes, and the report of a scan."""
