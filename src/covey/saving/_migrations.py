"""How the fields of an older format become those of today's."""

from typing import Any

# For each format: the fields that it added to a class, with the values that older models had in
# effect.
_ADDED: dict[int, dict[str, dict[str, Any]]] = {2: {"KMeans": {"metric": "euclidean"}}}


def upgraded(version: int, name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The `fields` of an object of the class with this `name`, which was saved in format
    `version`."""
    for since, added in _ADDED.items():
        fields = fields | added.get(name, {}) if version < since else fields
    return fields
