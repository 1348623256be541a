"""The cloud: leads the rounds of a federation and publishes its bundles."""
