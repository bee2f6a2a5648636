"""The type of a JSON object, for modules that must not pay for importing `exact_json`."""

from typing import Any

JsonObject = dict[str, Any]
