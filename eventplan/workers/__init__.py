"""Where an attempt runs: in this process, on this machine or on a Dask cluster."""
