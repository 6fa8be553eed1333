"""Running jobs on Ray: on this machine's cores and GPUs, or on a cluster's nodes.

`pool`, `jobs` and `cluster` can be imported without Ray. The others are for once it has started.
"""
