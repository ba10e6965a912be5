"""The part of a Dask key that stands for a call."""

import uuid

from ..._workers.fingerprint import Fingerprint

_MOST_BYTES_TO_REREAD = 64 << 10

# By an op's name. A new one keeps later calls from the keys that earlier ones were given.
_salts: dict[str, str] = {}


class Token:
    """Blocks read objects and closures late, and so may not give what the digest stood for."""

    def __init__(self, name: str, parts: object, found: Fingerprint, is_unique: bool) -> None:
        self._name, self._parts, self._found = name, parts, found
        self._salt = _salts.get(name, "")
        self._is_shared = found.digest is not None and not is_unique
        self.value = (found.digest, self._salt) if self._is_shared else uuid.uuid4().hex

    def retire_if_stale(self, for_block: bool) -> None:
        """Call this as the parts are read. What is too large to hash for each block is stale."""
        if self._is_shared and _salts.get(self._name, "") == self._salt:
            is_large = for_block and self._found.size > _MOST_BYTES_TO_REREAD
            if is_large or Fingerprint(self._parts).digest != self._found.digest:
                _salts[self._name] = uuid.uuid4().hex
