"""Ids, events, commands, effects, machines and state. Nothing here does any I/O."""
