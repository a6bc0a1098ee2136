"""Delivers each of a Listener's deliveries once, however often its sender repeats it.

A delivery's ids commit in the transaction of its messages, to a topic of their own. That topic is the truth, and
`index.py` is a copy of it on the local disk. `committer.py` drops a delivery only if the index has all its ids, and
Kafka still has the messages that came with them.
"""
