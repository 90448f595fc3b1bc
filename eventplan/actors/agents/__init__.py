"""The process of an `agent` subplan: a client of the Agent Client Protocol. main.py starts it."""
