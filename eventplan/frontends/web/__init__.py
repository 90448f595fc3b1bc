"""The web server and its JSON API."""
