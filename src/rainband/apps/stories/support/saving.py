"""How the detector's parts turn into plain data, and back."""

from typing import Any, ClassVar


class Saveable:
    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that change. Each is plain data or `Saveable`, and stored under its name."""

    def save(self) -> dict[str, Any]:
        """The result shares this object's memory, so store it before going on."""
        values = {name: getattr(self, name) for name in self.saved}
        return {
            name.lstrip("_"): value.save() if isinstance(value, Saveable) else value
            for name, value in values.items()
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """For a new object that was made with the same settings."""
        for name in self.saved:
            if isinstance(part := getattr(self, name), Saveable):
                part.restore(saved[name.lstrip("_")])
            else:
                setattr(self, name, saved[name.lstrip("_")])
