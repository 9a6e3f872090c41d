"""The way to the API server: routes, links and NetworkManager."""
