"""A sink that keeps the events in Sayso's own database, for deployments without an external store."""

from sayso.plugins import PluginSettings
from sayso.sinks.base import Sink


class DatabaseSink(Sink[PluginSettings]):
    name = "database"
    title = "Sayso's database"
    settings = PluginSettings
    keeps_events_in_database = True
