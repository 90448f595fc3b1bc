"""Looking after a pull request, from `publish` until it is merged or closed."""
