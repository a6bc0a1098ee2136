"""Implements the HTTP Output, and its default mode of one request for each message."""

from itertools import count, islice

from duto_i18n import join, tr
from duto_nodes.connections.http.client import Client
from duto_nodes.outputs.http.batching import BatchMode
from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_nodes.outputs.http.poison import REQUEST_ERRORS, Outcome, SuspectRequest
from duto_nodes.outputs.http.sender import KeyOrderScheduler, RequestSender, TargetTemplate
from duto_runtime import Batch, Message, Rejected, Seal, SealedOutput
from duto_runtime.sdk.errors import Halted

MAX_UNCOMMITTED = 2000
"""How many messages may be sent beyond the last commit."""
WRITE_SECONDS = 1.0
"""The time after which one `write` starts no more requests, so that its progress is committed."""


class HttpOutput(SealedOutput[HttpOutputConfig]):
    """Hands each batch to its mode. Only `BatchMode` stages messages and needs a seal."""

    _client: Client | None = None
    _mode: "PerMessageMode | BatchMode"

    def open(self) -> None:
        config = self.config
        self._client = Client(config, config.concurrency)
        sender = RequestSender(config, self.context, self._client)
        if config.batch:
            self._mode = BatchMode(sender, config.batch, config.rate_limit, self.context.reject)
        else:
            self._mode = PerMessageMode(sender)

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def check(self) -> str:
        self._client = client = Client(self.config)
        method, url, headers = TargetTemplate(self.config).check_target()
        reply = client.run(client.request(method, url, dict(headers)))
        # Many servers refuse OPTIONS itself, with 403, 404, 405 or 501.
        if reply.status in (401, 407, 502, 503, 504) and (failure := reply.failure()):
            raise failure
        result = tr("{summary} to OPTIONS. Only a real request can show that it takes messages", summary=reply.summary)
        return join("; ", [tr("got an OAuth2 token"), result]) if client.credentials.token_url else result

    def write(self, batch: Batch) -> None:
        self._mode.write(batch)

    def staged(self) -> bool:
        return isinstance(self._mode, BatchMode) and bool(self._mode.staged)

    def due(self) -> bool:
        return isinstance(self._mode, PerMessageMode) or self._mode.due()

    def send(self, seal: Seal) -> None:
        if isinstance(self._mode, BatchMode):
            self._mode.send(seal)


class PerMessageMode:
    """Sends one request for each message. Its methods fill in `outcomes`, by each message's index in the batch."""

    def __init__(self, sender: RequestSender) -> None:
        self._sender = sender
        self._uncommitted = sender.progress.message_outcomes
        self._poison = sender.progress.poison
        self._last_handled: list[Message] = []
        self._deferred_failure: Exception | None = None

    def write(self, batch: Batch) -> None:
        """Sends for a limited time, and hands back the batch from the first message that has no final outcome.

        A failure is raised by the next call, once the runtime has committed the messages before it.
        """
        self._uncommitted.mark_committed(self._last_handled)
        self._last_handled = []
        if self._deferred_failure:
            raise self._deferred_failure
        messages = list(islice(batch, MAX_UNCOMMITTED))
        outcomes = self._uncommitted.look_up(messages)
        if suspects := self._sendable_suspects(messages, outcomes):
            messages = list(batch)  # The first messages may hold no other key to probe with.
            outcomes = self._uncommitted.look_up(messages)
            failure = self._resolve_suspects(suspects, batch, messages, outcomes)
        else:
            failure = self._send_all(batch, messages, outcomes)
        self._uncommitted.store(messages, outcomes)
        handled = next(index for index in count() if index not in outcomes)
        nothing_to_commit = handled == 0
        if isinstance(failure, Halted) or (failure and nothing_to_commit):
            raise failure
        batch.rejections.clear()  # A message beyond `handled` becomes a dead letter in the call that reaches it.
        for index in range(handled):
            if (reason := outcomes[index]) is not None:
                batch.reject(index, reason)
        batch.stop_at(handled)
        self._last_handled = messages[:handled]
        self._deferred_failure = failure

    def _send_all(
        self, batch: Batch, messages: list[Message], outcomes: dict[int, Outcome]
    ) -> Exception | Halted | None:
        """Sends the messages that have no outcome, and returns the failure that stopped it, if any."""
        sender = self._sender
        unsent = [index for index in range(len(messages)) if index not in outcomes]
        scheduler = KeyOrderScheduler(((messages[index].key,) for index in unsent), WRITE_SECONDS)

        async def deliver(job: int) -> bool:
            index = unsent[job]
            message = messages[index]
            try:
                target = sender.targets.render(message)
            except Rejected as rejected:
                outcome: Outcome = str(rejected)
            else:
                if not await sender.progress.rate_limiter.wait(scheduler.stopped):
                    return False
                key = sender.idempotency_key((message,))
                try:
                    outcome = await sender.send(target, key, message.value, (message,))
                except REQUEST_ERRORS as error:
                    self._poison.record_failure(key, (message,), error)
                    raise
            if outcome is not None:
                batch.reject(index, outcome)  # This is done at once, so a halt comes before the key's next message.
            outcomes[index] = outcome
            return True

        sender.client.run(scheduler.run(deliver, sender.concurrency))
        return scheduler.worst_failure()

    def _sendable_suspects(self, messages: list[Message], outcomes: dict[int, Outcome]) -> list[SuspectRequest]:
        """Returns the suspects that can be retried without overtaking an unsent message of their key."""
        if not self._poison.suspects:
            return []
        suspects_by_place = {suspect.messages[0].place: suspect for suspect in self._poison.suspects.values()}
        sendable, unsent_keys = [], set()
        for index, message in enumerate(messages):
            if index in outcomes:
                continue
            suspect = suspects_by_place.get(message.place)
            # Another message can have the same place, as in a recreated topic. Its idempotency key then differs.
            if suspect and suspect.idempotency_key == self._sender.idempotency_key((message,)):
                is_first_of_its_key = message.key not in unsent_keys
                if is_first_of_its_key:
                    sendable.append(suspect)
            if message.key is not None:
                unsent_keys.add(message.key)
        return sendable[: self._sender.concurrency]

    def _resolve_suspects(
        self, suspects: list[SuspectRequest], batch: Batch, messages: list[Message], outcomes: dict[int, Outcome]
    ) -> Exception | Halted | None:
        """Retries the suspects in turn with the other messages, and returns the failure that stopped it, if any."""
        sender = self._sender
        unsent_indexes = {message.place: index for index, message in enumerate(messages) if index not in outcomes}
        suspect_places = {suspect.messages[0].place for suspect in suspects}

        async def send(message: Message) -> Outcome:
            try:
                target = sender.targets.render(message)
            except Rejected as rejected:
                return str(rejected)
            await sender.progress.rate_limiter.wait(lambda: False)
            return await sender.send(target, sender.idempotency_key((message,)), message.value, (message,))

        def record(message: Message, outcome: Outcome) -> None:
            self._poison.suspects.pop(sender.idempotency_key((message,)), None)
            if outcome is not None:
                batch.reject(unsent_indexes[message.place], outcome)
            outcomes[unsent_indexes[message.place]] = outcome

        async def probe(message: Message) -> bool:
            outcome = await send(message)
            record(message, outcome)
            # A receiver may answer a repeat from its memory even in an outage, so a repeat shows nothing.
            return outcome is None and not self._uncommitted.is_resend(message)

        others = (messages[index] for place, index in unsent_indexes.items() if place not in suspect_places)
        try:
            sender.client.run(
                self._poison.resolve(
                    suspects,
                    others,
                    retry=lambda suspect: send(suspect.messages[0]),
                    record=lambda suspect, outcome: record(suspect.messages[0], outcome),
                    probe=probe,
                )
            )
        except (Exception, Halted) as failure:
            return failure
        return None
