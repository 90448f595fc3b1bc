"""eventplan as a Model Context Protocol server."""
