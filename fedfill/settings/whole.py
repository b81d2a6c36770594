"""The shared settings with those of every installed method, and which of them a run reads."""

from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import attrgetter, or_
from typing import Annotated, Any, Self

from pydantic import BaseModel, create_model, model_validator
from pydantic.fields import FieldInfo

from fedfill.base.errors import suggest
from fedfill.settings.declaration import Declaration
from fedfill.settings.registry import DEFAULT, PLAIN, declarations, lineage, spelt_as_known
from fedfill.settings.schema import Settings
from fedfill.settings.section import Role, Section, Text

READ_BY_ALL = (
    "format", "method", "seed", "rounds", "workers", "threads", "device", "subflows", "tasks",
    "data", "clients", "sites", "secure", "stopping", "promotion", "history", "sharing", "dask",
    "tracking",
)  # fmt: skip


class _Whole(Settings):
    def reads(self, key: str) -> bool:
        return covers(READ_BY_ALL, key) or any(
            covers([name], key) and condition(self)
            for each in stack(self)
            for name, condition in each.reads.items()
        )

    @model_validator(mode="before")
    @classmethod
    def _names_methods(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(method := values.get("method"), str):
            values = values | {"method": spelt(method)}
            known, names = declarations(), values["method"].split("+")
            if odd := next((name for name in names if name not in known), None):
                raise ValueError(f"method: there is no method {odd}. {suggest(odd, known)[:-1]}")
            if len(chosen := [name for name in names if not known[name].switch]) > 1:
                raise ValueError(f"method: {' and '.join(chosen)} each have a round of their own")
        return values

    @model_validator(mode="after")
    def _does_what_it_says(self) -> Self:
        for each in declarations().values():
            vars(self).update(each.settles(self))
        methods, base = stack(self), base_of(self.method)
        for named in map(declarations().__getitem__, self.method.split("+")):
            if named not in methods:
                raise ValueError(
                    f"method names {named.name}, which these settings do not switch on. Use"
                    f" --preset {named.name}, or set method to {base}"
                )
        for key in keys_with(Role.PROMISE):
            if value_of(self, key) not in (fields()[key].default, False) and not self.reads(key):
                raise ValueError(f"{key} does not go with {base}")
        if self.data.multi_label:
            _check_multi_label(self, methods)
            if "metric" not in self.promotion.model_fields_set:  # few samples may be wholly right
                balanced = {"metric": "balanced_accuracy"}
                vars(self)["promotion"] = self.promotion.model_copy(update=balanced)
        for each in methods:
            each.check(self)
        implied = {each.builds_on for each in methods}
        # The one field that is derived, so that a stored run says what it was.
        vars(self)["method"] = "+".join(m.name for m in methods if m.name not in implied)
        return self


def _check_multi_label(settings: Settings, methods: Iterable[Declaration]) -> None:
    if unfit := [each.name for each in methods if not each.multi_label]:
        reason = f"{unfit[0]}, which takes each sample to be of one class"
    elif settings.generates:
        reason = (
            "a generator, as nobody could tell which other labels a drawn sample has. Use a recipe"
            " that draws nothing, or set generator.model to null and give no gallery"
        )
    elif settings.privacy.protects:
        reason = "an ε, whose noise and scores are made for one class in each sample"
    else:
        return
    raise ValueError(f"data.multi_label does not go with {reason}")


@cache
def schema() -> type[Settings]:
    brought: dict[str, Any] = {
        name: (Annotated[kind, each.role], kind())
        for each in declarations().values()
        for name, kind in each.sections.items()
    }
    method = FieldInfo(default=DEFAULT, description=Settings.model_fields["method"].description)
    brought["method"] = Annotated[Text, Role.IDENTITY], method
    return create_model("Settings", __base__=_Whole, **brought)


def spelt(method: str) -> str:
    return "+".join(spelt_as_known(name, declarations()) for name in method.split("+"))


def base_of(method: str) -> str:
    """Without the methods that only add steps to another."""
    known = declarations()
    return next((n for n in method.split("+") if n not in known or not known[n].switch), PLAIN)


def stack(settings: Settings) -> list[Declaration]:
    """The run's methods, each after those that it builds on."""
    methods = lineage(base_of(settings.method))
    for each in declarations().values():
        fits = each.switch and any(each.builds_on == other.name for other in methods)
        if fits and value_of(settings, str(each.switch)) and each.also_needs(settings):
            methods.append(each)
    return methods


def may_read(methods: Iterable[Declaration]) -> list[str]:
    """The settings that a run of these methods reads, under some value of the others."""
    names = {*READ_BY_ALL, *(name for each in methods for name in each.reads)}
    return [key for key in fields() if covers(names, key)]


def covers(names: Iterable[str], key: str) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def value_of(settings: Settings, key: str) -> Any:
    return attrgetter(key)(settings)


@cache
def fields(kind: type[Section] | None = None) -> dict[str, FieldInfo]:
    """Every setting's definition, by its dotted name."""
    return {key: field for key, field, _ in _walk(kind or schema())}


@cache
def sections(kind: type[Section] | None = None) -> frozenset[str]:
    return frozenset(key.rpartition(".")[0] for key in fields(kind) if "." in key)


@cache
def keys_with(role: Role) -> frozenset[str]:
    return frozenset(key for key, _, roles in _walk(schema()) if role in roles)


def _walk(
    section: type[BaseModel], prefix: str = "", above: Role | None = None
) -> Iterator[tuple[str, FieldInfo, Role]]:
    for name, field in section.model_fields.items():
        roles = reduce(or_, (m for m in field.metadata if isinstance(m, Role)), above or Role(0))
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _walk(field.annotation, f"{prefix}{name}.", roles)
        else:
            yield prefix + name, field, roles
