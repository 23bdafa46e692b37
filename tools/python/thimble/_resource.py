"""What models and streams have in common."""

from abc import ABC, abstractmethod
from typing import NoReturn, Self


class Resource(ABC):
    """It holds memory until it is closed or collected, and so cannot be copied or pickled."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a thimble.{type(self).__name__} cannot be copied or pickled: "
            "open the model again by its name, or save() a stream"
        )
