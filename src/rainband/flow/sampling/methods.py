from typing import Generic, TypeVar

from rainband.flow.stream_base import BaseStream

T_co = TypeVar("T_co", covariant=True)


class Samplable(BaseStream, Generic[T_co]):
    pass
