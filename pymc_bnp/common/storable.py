"""The base of what saved draws can hold."""

import dataclasses
from typing import Any, ClassVar, Self


class Storable:
    """A frozen dataclass. `storage.tags` says how ours are saved; a user's are saved by name."""

    user_classes: ClassVar[dict[tuple[str, str], type[Storable]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.partition(".")[0] != __name__.partition(".")[0]:
            Storable.user_classes[cls.__module__, cls.__qualname__] = cls

    @classmethod
    def field_names(cls: Any) -> list[str]:
        """List the fields of the dataclass."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def restore(cls, fields: dict[str, Any]) -> Self:
        """Build one from its fields, without the checks that a user's arguments get."""
        instance = object.__new__(cls)
        instance.__dict__.update(fields)
        return instance

    def evolve(self, **changes: Any) -> Any:
        """Copy with some fields changed, and unchecked."""
        return self.restore({name: getattr(self, name) for name in self.field_names()} | changes)
