"""What an attempt does: run a command, call a function or prompt an agent. Also the strategists."""
