"""Running jobs: in this process, or through Ray on this machine or a cluster's nodes.

Only `dispatch`, `worker`, `nodes` and `artifacts` import Ray at once. They are for after its start.
"""
