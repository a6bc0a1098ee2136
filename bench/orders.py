"""The standard backlog: orders of 10 fields and about 200 bytes of JSON, each with a key of its own."""

from collections.abc import Iterator
from itertools import islice

import httpx
import msgspec

from bench.clock import Failed

KEY = "pedido_id"
INPUT: dict[str, object] = {"id": 1, "type": "input.http", "config": {"key": KEY}}
ONE_INPUT = INPUT | {"scale": {"min": 1, "max": 1}}
HEADERS = [("content-type", b"application/json"), ("user-agent", b"duto-bench")]
"""What the HTTP Input gives each message."""

_REQUEST_HEADERS = {"content-type": "application/x-ndjson", "user-agent": "duto-bench"}
_LINES_PER_REQUEST = 5000
_STATES = ("SP", "RJ", "MG", "RS", "PR", "BA", "PE")
_CITIES = ("São Paulo", "Niterói", "Uberlândia", "Porto Alegre", "Curitiba", "Salvador", "Recife")
_CHANNELS = ("site", "loja", "aplicativo")


class Order(msgspec.Struct, gc=False):
    pedido_id: int
    cliente: str
    produto: str
    quantidade: int
    preco: float
    pago: bool
    uf: str
    cidade: str
    canal: str
    criado_em: str


def orders(count: int) -> Iterator[Order]:
    """Generates the same orders every time."""
    for number in range(1, count + 1):
        mixed = number * 2_654_435_761 % 2**32
        yield Order(
            number,
            f"cliente-{mixed % 100_000:05}",
            f"SKU-{mixed % 9973:04}",
            mixed % 9 + 1,
            mixed % 99_991 / 100,
            mixed % 5 > 0,
            _STATES[mixed % 7],
            _CITIES[mixed % 7],
            _CHANNELS[mixed % 3],
            f"2025-03-{mixed % 28 + 1:02}T{mixed % 24:02}:{mixed % 59:02}:{mixed % 53:02}Z",
        )


def post(endpoint: str, count: int) -> None:
    """Sends them to an HTTP Input, as NDJSON."""
    waiting, encoder = orders(count), msgspec.json.Encoder()
    with httpx.Client(headers=_REQUEST_HEADERS, timeout=60, trust_env=False) as http:
        while some := list(islice(waiting, _LINES_PER_REQUEST)):
            response = http.post(endpoint, content=encoder.encode_lines(some))
            if response.status_code != 202:
                raise Failed(f"the HTTP Input answered {response.status_code}: {response.text}")
