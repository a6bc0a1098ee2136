"""Commits the work of Transforms and Outputs. The reading loop gives its batches to one of these handlers.

| Node | Module | Commits | In this order | After a failure |
|---|---|---|---|---|
| Transform | `transactional` | Each batch (1) | `process`; transaction (2) | The transaction aborts |
| Stateful Transform | `stateful` | Each batch or tick | `process`; transaction (3) | The same, and state is restored |
| Output | `output` | When `due` (4) | `write`; dead letters; `commit`; offsets | It writes again (5) |
| SealedOutput | `sealed` | When `due` | `write`; dead letters; seal; `send` (6); `commit`; offsets | It resends (7) |
| With a `window_end` | `sealed` | When a window ends | seal; `write`; dead letters; `send`; offsets | It resends (7) |

1. Under a backlog, a node that calls `Context.meanwhile` has each batch committed while it works on the next.
2. One Kafka transaction holds the results, the dead letters and the offsets, so delivery is exactly-once.
3. The transaction also holds the changes of state.
4. By default, a commit is due after each batch. `sdk/node.py` defines the node's methods.
5. It starts from the destination's offsets if it stores them (exactly-once), or else from the group's (at-least-once).
   A dead letter may be stored again, but under the same key, so it is listed once.
6. If `detach` returns a function, that function sends in the background while the next batches are written.
7. A seal that is in Kafka is sent again with the same id and messages, by `write` and `send` but no `commit`. Messages
   that were not sealed are read again.

At each assignment of partitions, `kafka/reader.py` has any unfinished seal resent and commits its offsets. Then it
chooses where to start, and keeps the committed offsets in `Reader.done`.

Every handler commits what is pending before a rebalance or a stop. A failure commits nothing more: it closes the node,
and the next attempt reads again from the last commit. A rejection under `on_error: halt` also ends the attempt. The
next one commits everything before the rejected message, and stops there.
"""
