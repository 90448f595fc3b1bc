"""What eventplan knows of languages' tools. `table.py` is the one list of them."""
