"""Loading a pickle runs code. So where others could write to the store, pickles are signed."""

import hmac
import os
from dataclasses import dataclass

from rainband.core.errors import UsageError

KEY_VARIABLE = "RAINBAND_STATE_KEY"
_SHORTEST_KEY = 16


class Signer:
    """For a store that only its owner can write, where a signature would add nothing."""

    def check(self) -> None:
        """Raise `UsageError` if it could not sign."""

    def sign(self, step: str, content: bytes) -> bytes:
        return b""

    def verify(self, step: str, content: bytes, signature: object) -> None:
        """Raise `UsageError` unless `sign` gave this signature for this step's content."""


@dataclass
class KeySigner(Signer):
    """It holds only the name of the key, which each process finds in its own environment."""

    variable: str
    owner: str
    """The state's name. It is signed too, so that one flow's pickle cannot pass for another's."""

    def check(self) -> None:
        self._key()

    def sign(self, step: str, content: bytes) -> bytes:
        signature = hmac.new(self._key(), ascii((self.owner, step)).encode(), "sha256")
        signature.update(content)
        return signature.digest()

    def verify(self, step: str, content: bytes, signature: object) -> None:
        expected = self.sign(step, content)
        if not (isinstance(signature, bytes) and hmac.compare_digest(signature, expected)):
            raise UsageError(
                f"The saved model of {step!r} is not signed with the key in {self.variable}, so it "
                "was not loaded: set the key that it was saved with, or use a new state."
            )

    def _key(self) -> bytes:
        if len(key := os.environ.get(self.variable, "")) < _SHORTEST_KEY:
            raise UsageError(
                f"A model in Redis is signed: set {self.variable} to a secret of {_SHORTEST_KEY} "
                "characters or more, the same for every run, and on Storm for each Supervisor too."
            )
        return os.fsencode(key)
