"""The lists that users keep in files: more resolvers, and the allow-list."""
