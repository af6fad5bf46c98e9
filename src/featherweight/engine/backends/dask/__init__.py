"""The `Executor` role, filled by a Dask cluster.

`connection` opens it, `cluster` hands out tasks, `roster` knows the workers, and `parcels` cuts up what they need.
On a worker, a `site` holds those pieces and a child process, which does the `errands`.
"""
