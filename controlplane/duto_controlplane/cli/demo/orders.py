"""Made-up orders, the same ones every time."""

import json
import random
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from duto_i18n import tr

_PRODUCTS = [
    ("Eletrônicos", tr("Fone de ouvido"), "149.90"),
    ("Eletrônicos", "Monitor", "1099.00"),
    ("Casa", "Cafeteira", "219.50"),
    ("Casa", tr("Jogo de panelas"), "329.99"),
    ("Livros", "Romance", "44.90"),
    ("Moda", "Tênis", "259.90"),
    ("Mercado", "Café em grão", "38.75"),
]
_STATES = {"SP": 30, "RJ": 13, "MG": 12, "RS": 7, "PR": 7, "BA": 6, "SC": 5, "PE": 4, "CE": 3, "DF": 3, "AM": 1}
_BAD_EVERY = 1000


@dataclass(frozen=True)
class Order:
    line: bytes
    total: Decimal
    """Zero for an order that the example's function rejects."""


def orders(count: int) -> list[Order]:
    """One in a thousand has no quantity."""
    chance = random.Random(1)
    return [_order(number, chance) for number in range(1, count + 1)]


def _order(number: int, chance: random.Random) -> Order:
    category, product, price = chance.choice(_PRODUCTS)
    state = chance.choices(list(_STATES), list(_STATES.values()))[0]
    quantity = 0 if number % _BAD_EVERY == 7 else chance.randint(1, 4)
    fields = {
        "pedido_id": number,
        "data_pedido": str(date(2026, 1, 1) + timedelta(days=chance.randrange(365))),
        "cliente_id": chance.randint(1, 800),
        "uf": chance.choice([state, state, state.lower()]),
        "categoria": category,
        "produto": product,
        "preco_unitario": float(price),
        "quantidade": quantity,
        "forma_pagamento": chance.choice(["pix", "cartao", "boleto"]),
        "status": chance.choice(["pago", "enviado", "entregue"]),
    }
    return Order(json.dumps(fields, ensure_ascii=False).encode(), Decimal(price) * quantity)
