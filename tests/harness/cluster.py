"""A Dask cluster on loopback."""


def loopback_cluster(workers=1, *, threads=1, processes=True):
    """Return a cluster to use in `with`. With `processes`, its workers share no memory with the test."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        processes=processes,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
