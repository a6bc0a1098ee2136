"""Generates the demo's made-up orders, which are the same every time."""
# verbatim file: its texts are the orders' data.

import json
import random
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

_PRODUCTS = [
    ("Eletrônicos", "Fone de ouvido", "149.90"),
    ("Eletrônicos", "Monitor", "1099.00"),
    ("Casa", "Cafeteira", "219.50"),
    ("Casa", "Jogo de panelas", "329.99"),
    ("Livros", "Romance", "44.90"),
    ("Moda", "Tênis", "259.90"),
    ("Mercado", "Café em grão", "38.75"),
]
_STATE_WEIGHTS = {"SP": 30, "RJ": 13, "MG": 12, "RS": 7, "PR": 7, "BA": 6, "SC": 5, "PE": 4, "CE": 3, "DF": 3, "AM": 1}
_INVALID_EVERY = 1000


@dataclass(frozen=True)
class Order:
    line: bytes
    total: Decimal
    """Its price times its quantity. That is zero for an order that the example's function rejects."""


def orders(count: int) -> list[Order]:
    """Generates orders, of which one in a thousand is invalid: its quantity is zero."""
    generator = random.Random(1)
    return [_order(number, generator) for number in range(1, count + 1)]


def _order(number: int, generator: random.Random) -> Order:
    category, product, price = generator.choice(_PRODUCTS)
    state = generator.choices(list(_STATE_WEIGHTS), list(_STATE_WEIGHTS.values()))[0]
    quantity = 0 if number % _INVALID_EVERY == 7 else generator.randint(1, 4)
    fields = {
        "pedido_id": number,
        "data_pedido": str(date(2026, 1, 1) + timedelta(days=generator.randrange(365))),
        "cliente_id": generator.randint(1, 800),
        "uf": generator.choice([state, state, state.lower()]),
        "categoria": category,
        "produto": product,
        "preco_unitario": float(price),
        "quantidade": quantity,
        "forma_pagamento": generator.choice(["pix", "cartao", "boleto"]),
        "status": generator.choice(["pago", "enviado", "entregue"]),
    }
    return Order(json.dumps(fields, ensure_ascii=False).encode(), Decimal(price) * quantity)
