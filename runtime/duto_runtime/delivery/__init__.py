"""Commits the work of Transforms and Outputs. The reading loop gives its batches to one of these handlers.

| Node | Module | Commits | In this order | After a failure |
|---|---|---|---|---|
| Transform | `transactional` | Each batch (1) | `process`; transaction (2) | The transaction aborts |
| Stateful Transform | `stateful` | Each batch or tick | `process`; transaction (3) | The same, and state is restored |
| Output | `output` | When `due` | `write`; dead letters; `commit`; offsets | It writes again (4) |
| SealedOutput | `sealed` | When `due` (5) | `write`; dead letters; seal; `send`; `commit`; offsets | It resends (6) |

1. Under a backlog, a node that calls `Context.meanwhile` has each batch committed while it works on the next.
2. One Kafka transaction holds the results, the dead letters and the offsets, so delivery is exactly-once.
3. The transaction also holds the changes of state.
4. It starts from the destination's offsets if it stores them (exactly-once), or else from the group's (at-least-once).
5. Or, if the node has a `window_end`, when each window has ended.
6. A seal that is in Kafka is sent again with the same id and messages. Messages that were not sealed are read again.

Every handler also commits what is pending before a rebalance, a stop or a halt. A failure commits nothing more: it
closes the node, and the next attempt reads again from the last commit.
"""
