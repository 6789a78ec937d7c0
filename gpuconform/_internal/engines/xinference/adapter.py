"""Xinference's own folder. The engine inside answers for the rest."""

from .. import Adapter
from ..caches import Cache, Places, is_cold


class Xinference(Adapter):
    def caches(self, places: Places, version: str) -> list[Cache]:
        folder = places.at("XINFERENCE_HOME", ".xinference")
        return [Cache("home", "Xinference", folder, "XINFERENCE_HOME", is_cold(folder), False)]


ADAPTER = Xinference()
