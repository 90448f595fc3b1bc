"""The web page and what it shows, for the server and for the one-file report."""
