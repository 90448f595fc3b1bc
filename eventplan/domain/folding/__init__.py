"""What each event does to a plan's state. `fold.py` moves the machines, and hands the event on to one of these."""
