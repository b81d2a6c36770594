"""How clients are reached: in this process, at real sites, or on a Dask cluster."""
