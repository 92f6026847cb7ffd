"""Makes frozen dataclasses, in a quarter of the time that `dataclass(frozen=True)` takes.

That compiles six methods for each class, which was a quarter of a quick diagnosis, and its instances are slow to make.
Here only `__init__` is compiled, and it is the type checker that keeps an instance frozen.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, eq: bool = True, slots: bool = False) -> Callable[[type[T]], type[T]]:
    """With `eq`, instances are compared and hashed by their fields. Without it, each equals only itself."""

    def decorate(plain: type[T]) -> type[T]:
        plain.__doc__ = plain.__doc__ or plain.__name__  # Otherwise `dataclass` would take time to make one up.
        made = dataclass(eq=False, repr=False, slots=slots)(plain)
        methods = {"__repr__": _repr, **(_comparisons(made) if eq else {})}
        for name, method in methods.items():
            if name not in vars(made):
                setattr(made, name, method)
        return made

    return decorate


def _comparisons(made: Any) -> dict[str, Callable[..., Any]]:
    names = [one.name for one in fields(made) if one.compare]
    values = attrgetter(*names) if names else lambda _: ()

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    return {"__eq__": equals, "__hash__": lambda self: hash(values(self))}


def _repr(self: Any) -> str:
    shown = [f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr]
    return f"{type(self).__qualname__}({', '.join(shown)})"
