"""This folder goes on PYTHONPATH where there is no namespace, so it holds nothing else."""
