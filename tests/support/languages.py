"""Translations for tests, compiled as a real language's would be."""

from gettext import GNUTranslations
from io import BytesIO

from babel.messages import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

from i18n.extract import TEMPLATE


def compiled(messages):
    catalog = Catalog(locale="pt_BR")
    catalog.mime_headers = [("Plural-Forms", "nplurals=2; plural=(n > 1);")]
    for id, translation in messages.items():
        catalog.add(id, translation)
    write_mo(written := BytesIO(), catalog)
    return GNUTranslations(BytesIO(written.getvalue()))


def pseudo_language():
    """Translates each text of the catalogue by putting it in ‹ and ›, so that what lies outside them was missed."""
    with TEMPLATE.open("rb") as file:
        ids = [message.id for message in read_po(file) if message.id]
    return compiled({id: f"‹{id}›" if isinstance(id, str) else tuple(f"‹{form}›" for form in id) for id in ids})
