"""The plugin infrastructure of origins, sinks and channels: the settings base class and the registry."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping, ValuesView
from functools import cached_property
from importlib.metadata import entry_points
from typing import Annotated, Any, ClassVar, cast

import structlog
from pydantic import AfterValidator, Field, StringConstraints

from sayso.domain.project import Project
from sayso.outbound.policy import AddressNotAllowedError, AddressPolicy
from sayso.outbound.urls import get_url_origin, to_url
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import ApiModel

log = structlog.get_logger()


class PluginSettings(ApiModel, extra="ignore"):
    """A plugin's part of a project's config. The model drives validation, forms and the masking of secrets."""

    @classmethod
    def get_secret_names(cls) -> frozenset[str]:
        properties = cls.model_json_schema()["properties"]
        return frozenset(name for name, schema in properties.items() if schema.get("writeOnly"))

    # The wire names of the fields that determine where the secrets are sent.
    address_names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def get_secret_destinations(cls, values: JsonObject) -> list[str | None] | None:
        """Return the origin or host of each field in `address_names`, or None if none is set.

        `values` need not be complete or valid.
        """
        addresses = [values.get(name) for name in cls.address_names]
        return (
            [get_url_origin(address) if address and "://" in address else address for address in addresses]
            if any(addresses)
            else None
        )

    def addresses(self) -> Mapping[str, str | None]:
        """Return each URL that the plugin calls, by field name, so that the address policy can check it."""
        return {}


def declare_secret_field(title: str, description: str | None = None) -> Any:
    """Declare an optional, write-only setting."""
    return Field(None, title=title, description=description, repr=False, json_schema_extra={"writeOnly": True})


def _validate_header_value(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("must be one line of ASCII text, because it is sent in a header")
    return text


HeaderValue = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=8000), AfterValidator(_validate_header_value)
]


def check_address(policy: AddressPolicy, field: str, url: str | None) -> None:
    """Raise InvalidFieldError for `field` if `url` has a literal IP address that `policy` forbids."""
    try:
        if url is not None:
            policy.check_host(to_url(url).raw_host or "")
    except AddressNotAllowedError as error:
        raise InvalidFieldError(field, f"the address {error}", code="address_not_allowed") from None


class Plugin:
    name: ClassVar[str]
    title: ClassVar[str]
    settings: type[Any]


class PlaceholderSettings(PluginSettings):
    """A separate class, so that an instance never equals the settings of a working plugin."""


class UnavailablePlugin(Plugin):
    """The base of each package's placeholder, which fails every operation with `reason`."""

    def __init__(self, name: str, reason: str) -> None:
        vars(self).update(name=name, title=f"{name} (unavailable)")  # Class variables in every other plugin.
        self.reason = reason


class Registry[PluginType: Plugin](Mapping[str, PluginType]):
    """The plugins defined in the modules of `package`, and those of the entry point group of the same name.

    Stored data can name a plugin that has been uninstalled. As in a defaultdict, indexing returns a value for such a
    name (the package's UnavailablePlugin), while `in`, `get` and iteration cover only the installed plugins.
    """

    def __init__(self, package: str, base_class: type[Any]) -> None:
        self._package = package
        self._base_class = base_class
        self._label = base_class.__name__.lower()
        self._load_errors: list[str] = []

    @cached_property
    def _plugins(self) -> dict[str, PluginType]:
        built_in = [plugin() for plugin in self._package_classes if "name" in vars(plugin)]
        return dict(sorted({plugin.name: plugin for plugin in [*self._load_entry_points(), *built_in]}.items()))

    def _load_entry_points(self) -> Iterator[PluginType]:
        for entry_point in entry_points(group=self._package):
            try:
                yield entry_point.load()()
            except Exception as error:
                message = f"The {self._label} plugin {entry_point.name} failed to load: {error!r}"
                self._load_errors.append(message)
                log.error(message)

    @cached_property
    def _package_classes(self) -> list[type[Any]]:
        modules = pkgutil.iter_modules(importlib.import_module(self._package).__path__, f"{self._package}.")
        values = (value for module in modules for value in vars(importlib.import_module(module.name)).values())
        return [value for value in values if isinstance(value, type) and issubclass(value, self._base_class)]

    def _create_placeholder(self, name: str, problem: str) -> PluginType:
        placeholder_class = next(cls for cls in self._package_classes if issubclass(cls, UnavailablePlugin))
        return cast(PluginType, placeholder_class(name, f"The {self._label} plugin {name} {problem}"))

    def list_load_errors(self) -> list[str]:
        _ = self._plugins
        return self._load_errors

    def resolve(self, name: str, project: Project) -> PluginType:
        """Like indexing, but also return the placeholder if the plugin rejects the project's saved settings."""
        plugin = self[name]
        try:
            project.get_settings(plugin.settings)
        except Exception as error:  # A plugin's validator can raise anything.
            cause = str(error) if isinstance(error, InvalidFieldError) else f"{type(error).__name__}."
            return self._create_placeholder(name, f"rejects this project's saved settings: {cause}")
        return plugin

    def get_or_raise(self, field: str, name: str) -> PluginType:
        if name not in self._plugins:
            raise InvalidFieldError(field, f"must be one of: {', '.join(self._plugins)}")
        return self._plugins[name]

    def __getitem__(self, name: str) -> PluginType:
        return self._plugins.get(name) or self._create_placeholder(name, "is not installed, or failed to load.")

    def __contains__(self, name: object) -> bool:
        return name in self._plugins

    def get(self, name: str, default: Any = None) -> Any:
        return self._plugins.get(name, default)

    def values(self) -> ValuesView[PluginType]:
        return self._plugins.values()

    def __iter__(self) -> Iterator[str]:
        return iter(self._plugins)

    def __len__(self) -> int:
        return len(self._plugins)
