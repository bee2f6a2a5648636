"""Creates the Jinja environment, with autoescaping, for a package's templates and the shared ones."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from sayso.markup import filters, wording
from sayso.markup.diffs import render_edits
from sayso.markup.json_tree import render_json_value


def create_environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= filters.FILTERS
    environment.filters["json_value"] = render_json_value
    environment.filters["edit_diffs"] = render_edits
    environment.tests["web_url"] = filters.is_web_url
    environment.tests["large_json"] = filters.is_large_json
    environment.tests["too_many_rows"] = filters.has_too_many_rows
    environment.globals["wording"] = wording
    return environment
