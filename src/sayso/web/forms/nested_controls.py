"""The controls of an editable object and of an editable array of objects. They contain other controls."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from sayso.protocol.errors import SaysoError
from sayso.protocol.fields import FieldSpec
from sayso.web.forms.controls import BaseControl, Control, JsonControl

# A control's markup repeats its label, path and options for every row. This many characters count as one input.
_CHARACTERS_PER_INPUT = 300
_READ_ONLY_VALUE_COST = 0.25


def build_control(base: BaseControl, max_input_count: int) -> BaseControl | None:
    """Return the control of a top-level field: one JSON text if it needs more than `max_input_count` inputs."""
    if not _is_editable(base.spec, base.proposed):
        return None
    if base.spec.fields:
        costs = accumulate(_iterate_costs(base.spec, base.proposed, len(base.path)))
        is_too_large = any(cost > max_input_count for cost in costs)
    else:
        is_too_large = (
            bool(base.spec.items) and isinstance(base.proposed, list) and len(base.proposed) > max_input_count
        )
    return base.convert_to(JsonControl if is_too_large else _get_control_type(base.spec))


def _is_editable(spec: FieldSpec, proposed: Any) -> bool:
    """An edit cannot create an object or a row, so a null or absent one is displayed read-only."""
    return spec.fields is None or isinstance(proposed, list if spec.items else dict)


def _get_control_type(spec: FieldSpec) -> type[BaseControl]:
    return Control if spec.fields is None else RowsControl if spec.items else ObjectControl


def _iterate_costs(spec: FieldSpec, proposed: Any, path_length: int) -> Iterator[float]:
    """Yield the size of each part of a field's markup, in inputs. It is lazy so that a long list is not traversed."""
    option_length = sum(len(label) + 20 for label in spec.option_labels.values())
    cost = 1 + (path_length + len(spec.label or "") + option_length) / _CHARACTERS_PER_INPUT
    yield cost
    if spec.fields is None:
        yield cost * len(proposed) if spec.items and isinstance(proposed, list) else 0
    elif _is_editable(spec, proposed):
        for row in proposed if spec.items else [proposed]:
            yield cost
            if isinstance(row, dict):
                yield _READ_ONLY_VALUE_COST * len(row)
                for key, child_spec in spec.fields.items():
                    yield from _iterate_costs(child_spec, row.get(key), path_length + len(key))


class _GroupControl(BaseControl):
    @property
    def children(self) -> list[BaseControl]:
        raise NotImplementedError

    @property
    def is_changed(self) -> bool:
        return any(child.is_changed for child in self.children)

    @property
    def display_text(self) -> str:
        return "\n".join(
            child.display_text if isinstance(child, _GroupControl) else f"{child.path}: {child.display_text}"
            for child in self.children
            if child.is_changed
        )

    def contains_error(self, error: SaysoError | None) -> bool:
        return self.get_error_path(error) is not None

    def get_error_message(self, error: SaysoError | None) -> str | None:
        """Return the message of an `error` in this value, unless a child displays it."""
        if not self.contains_error(error) or any(child.contains_error(error) for child in self.children):
            return None
        return self.describe_nested_error(error)


class ObjectControl(_GroupControl):
    kind = "object"

    @cached_property
    def members(self) -> dict[str, BaseControl]:
        """The controls of the declared fields, by key. The other members of `proposed` are read-only."""
        if not isinstance(self.proposed, dict):
            return {}
        return {
            key: _get_control_type(spec)(
                name=f"{self.name}.{index}",
                key=key,
                path=f"{self.path}.{key}",
                field=f"{self.field}.{key}",
                spec=spec,
                proposed=self.proposed.get(key),
                is_present=key in self.proposed,
                sibling_count=self.member_sibling_count,
                submitted_fields=self.submitted_fields,
            )
            for index, (key, spec) in enumerate((self.spec.fields or {}).items())
            if _is_editable(spec, self.proposed.get(key))
        }

    @cached_property
    def member_sibling_count(self) -> int:
        container_count = sum(isinstance(value, dict | list) for value in self.proposed.values())
        return self.sibling_count * max(container_count, 1)

    @property
    def children(self) -> list[BaseControl]:
        return list(self.members.values())

    def parse_value(self) -> Any:
        values = {key: control.parse_value() for key, control in self.members.items() if control.is_changed}
        return self.proposed | values if values else self.proposed


class RowControl(ObjectControl):
    """One row, with a checkbox that removes it. The inputs of a removed row are kept, so that it can be restored."""

    @property
    def is_removed(self) -> bool:
        return f"{self.name}.remove" in self.submitted_fields

    @property
    def is_changed(self) -> bool:
        return self.is_removed or super().is_changed

    @property
    def display_text(self) -> str:
        return f"{self.path}: removed" if self.is_removed else super().display_text


class RowsControl(_GroupControl):
    kind = "rows"

    @cached_property
    def rows(self) -> list[RowControl]:
        rows, retained_count = [], 0
        for index, value in enumerate(self.proposed):
            row = replace(
                self.convert_to(RowControl),
                name=f"{self.name}.{index}",
                path=f"{self.path}.{index}",
                proposed=value,
                sibling_count=self.sibling_count * len(self.proposed),
            )
            # An error's path has the index in the edited list, which omits the removed rows.
            row.field = f"{self.field}.{'removed' if row.is_removed else retained_count}"
            retained_count += not row.is_removed
            rows.append(row)
        return rows

    @property
    def children(self) -> list[BaseControl]:
        return list(self.rows)

    def parse_value(self) -> Any:
        return [row.parse_value() for row in self.rows if not row.is_removed]
