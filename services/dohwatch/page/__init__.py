"""The findings in a browser: the page that an agent serves, and the one file of `scan --report`."""
