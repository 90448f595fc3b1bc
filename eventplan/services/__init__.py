"""The library's classes for single phases, functions and sandboxes, as thin adapters over the engine."""
