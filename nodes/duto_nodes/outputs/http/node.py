"""The HTTP Output."""

from itertools import count, islice

from duto_i18n import tr
from duto_nodes.connections.http.client import Client
from duto_nodes.outputs.http.batching import Batches
from duto_nodes.outputs.http.config import HttpOutputConfig
from duto_nodes.outputs.http.poison import FAULTS, Refusal, Suspect
from duto_nodes.outputs.http.sender import Courier, Schedule, Targets
from duto_runtime.sdk.errors import Halted, Rejected
from duto_runtime.sdk.message import Batch, Message
from duto_runtime.sdk.node import Seal, SealedOutput


class HttpOutput(SealedOutput[HttpOutputConfig]):
    _client: Client | None = None
    _mode: "Singles | Batches"

    def open(self) -> None:
        config = self.config
        self._client = Client(config, config.concurrency)
        courier = Courier(config, self.context, self._client)
        if config.batch:
            self._mode = Batches(courier, config.batch, config.rate_limit, self.context.reject)
        else:
            self._mode = Singles(courier)

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def check(self) -> str:
        self._client = client = Client(self.config)
        method, url, headers = Targets(self.config).probe()
        reply = client.run(client.request(method, url, dict(headers)))
        # Many servers refuse OPTIONS itself, with 403, 404, 405 or 501.
        if reply.status in (401, 407, 502, 503, 504) and (failure := reply.failure()):
            raise failure
        token = tr("got an OAuth2 token; ") if client.credentials.token_url else ""
        return tr(
            "{token}{summary} to OPTIONS. Only a real request can show that it takes messages",
            token=token,
            summary=reply.summary,
        )

    def write(self, batch: Batch) -> None:
        self._mode.write(batch)

    def staged(self) -> bool:
        return isinstance(self._mode, Batches) and bool(self._mode.items)

    def due(self) -> bool:
        return isinstance(self._mode, Singles) or self._mode.due()

    def send(self, seal: Seal) -> None:
        if isinstance(self._mode, Batches):
            self._mode.send(seal)


WINDOW = 2000
"""How far sending may run ahead of the last commit."""
SLICE_SECONDS = 1.0


class Singles:
    def __init__(self, courier: Courier) -> None:
        self._courier = courier
        self._answers = courier.progress.messages
        self._suspects = courier.progress.suspects
        self._handled: list[Message] = []
        self._failure: Exception | None = None

    def write(self, batch: Batch) -> None:
        """Work for a slice of time, and hand back all from the first message that has no final answer.

        A failure is raised by the next call, once the runtime has committed what came before it.
        """
        self._answers.drop(self._handled)
        self._handled = []
        if self._failure:
            raise self._failure
        messages = list(islice(batch, WINDOW))
        answers = self._answers.recall(messages)
        if suspects := self._suspects_among(messages, answers):
            messages = list(batch)  # The window may hold no other key that is still to be sent.
            answers = self._answers.recall(messages)
            failure = self._resolve(suspects, batch, messages, answers)
        else:
            failure = self._send(batch, messages, answers)
        self._answers.keep(messages, answers)
        end = next(index for index in count() if index not in answers)
        if isinstance(failure, Halted) or (failure and not end):
            raise failure
        batch.rejections.clear()  # Those past the end become dead letters when it reaches them.
        for index in range(end):
            if (refusal := answers[index]) is not None:
                batch.reject(index, refusal)
        batch.stop_at(end)
        self._handled, self._failure = messages[:end], failure

    def _send(self, batch: Batch, messages: list[Message], answers: dict[int, Refusal]) -> Exception | Halted | None:
        courier = self._courier
        waiting = [index for index in range(len(messages)) if index not in answers]
        schedule = Schedule(((messages[index].key,) for index in waiting), SLICE_SECONDS)

        async def deliver(job: int) -> bool:
            index = waiting[job]
            message = messages[index]
            try:
                target = courier.targets.of(message)
            except Rejected as rejected:
                refusal: Refusal = str(rejected)
            else:
                if not await courier.progress.pace.wait(schedule.stopped):
                    return False
                key = courier.key((message,))
                try:
                    refusal = await courier.deliver(target, key, message.value, (message,))
                except FAULTS as fault:
                    self._suspects.note(key, (message,), fault)
                    raise
            if refusal is not None:
                batch.reject(index, refusal)  # At once, so that a halt comes before the key's next message.
            answers[index] = refusal
            return True

        courier.client.run(schedule.run(deliver, courier.concurrency))
        return schedule.failure()

    def _suspects_among(self, messages: list[Message], answers: dict[int, Refusal]) -> list[Suspect]:
        """Those whose turn it is: no earlier message of their key is still to be sent."""
        if not self._suspects.open:
            return []
        known = {suspect.messages[0].place: suspect for suspect in self._suspects.open.values()}
        found, waiting = [], set()
        for index, message in enumerate(messages):
            suspect = known.get(message.place)
            if index in answers:
                continue
            if suspect and suspect.key == self._courier.key((message,)) and message.key not in waiting:
                found.append(suspect)
            if message.key is not None:
                waiting.add(message.key)
        return found[: self._courier.concurrency]

    def _resolve(
        self, suspects: list[Suspect], batch: Batch, messages: list[Message], answers: dict[int, Refusal]
    ) -> Exception | Halted | None:
        courier = self._courier
        unsent = {message.place: index for index, message in enumerate(messages) if index not in answers}
        own = {suspect.messages[0].place for suspect in suspects}

        async def send(message: Message) -> Refusal:
            try:
                target = courier.targets.of(message)
            except Rejected as rejected:
                return str(rejected)
            await courier.progress.pace.wait(lambda: False)
            return await courier.deliver(target, courier.key((message,)), message.value, (message,))

        def answer(message: Message, refusal: Refusal) -> None:
            self._suspects.open.pop(courier.key((message,)), None)
            if refusal is not None:
                batch.reject(unsent[message.place], refusal)
            answers[unsent[message.place]] = refusal

        def settle(suspect: Suspect, refusal: Refusal) -> None:
            answer(suspect.messages[0], refusal)

        async def probe(message: Message) -> bool:
            answer(message, refusal := await send(message))
            # A receiver may answer a repeat from its memory, also in an outage.
            return refusal is None and not self._answers.is_repeat(message)

        others = (messages[index] for place, index in unsent.items() if place not in own)
        try:
            courier.client.run(
                self._suspects.resolve(suspects, others, lambda suspect: send(suspect.messages[0]), settle, probe)
            )
        except (Exception, Halted) as failure:
            return failure
        return None
