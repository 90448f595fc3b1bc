"""Each front end parses a request, makes one public call, and renders the answer."""
