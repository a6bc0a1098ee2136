"""Runs a node, attempt after attempt, with one loop for each way of getting messages.

An attempt opens a new instance of the node, and works until the copy stops or something fails. `retry.py` then waits
and starts another, from the last commit.

| Node | Loop | Commits | After a failure |
|---|---|---|---|
| Listener | `listener.py` | Each request, before it is acknowledged | The sender must retry, which may repeat |
| Listener that dedupes | `listener.py` | The waiting requests, in one Kafka transaction | The sender must retry |
| Input | `input.py` | Each `Read`, in one Kafka transaction | It reads from its last committed checkpoints |
| Transform, Output | `reading.py` | As its handler decides: see `delivery/` | See `delivery/` |
"""
