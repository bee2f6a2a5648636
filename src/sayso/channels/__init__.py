"""Channels send notifications to users. To add one, add a module to this package or register an entry point."""

from typing import Any

from sayso.channels.base import Channel
from sayso.plugins import Registry

CHANNELS: Registry[Channel[Any]] = Registry(__name__, Channel)
