"""Which subplan starts, stops or merges next. scheduler.py hands each piece of news to the part that it is for."""
