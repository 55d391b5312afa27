"""Pairwise masks: of two sites, one adds a stream that only they know, and one subtracts it."""

from collections.abc import Mapping
from functools import cache, cached_property, lru_cache

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedfit_client.digests import digest
from fedfit_common.errors import BadRequest, DataError, Refused, Rule
from fedfit_common.labels import listing
from fedfit_common.protocol import fixed_point
from fedfit_common.protocol.masking import MAX_SITES, MIN_SITES, Evidence, Member
from fedfit_common.schema import Array, Indices

REACH = 8
"""With the roster as a ring, a site masks with this many on each side: all, up to 17 sites."""
_SEAL = bytes(32)
"""A nonce that no digest will be."""


class Keyring:
    def __init__(self, secret: bytes, pinned: Mapping[str, str]) -> None:
        self._private = X25519PrivateKey.from_private_bytes(secret)
        self._pinned = pinned
        self.public = self._private.public_key().public_bytes_raw().hex()
        self.shared = lru_cache(MAX_SITES)(self._agree)

    def _agree(self, key: str) -> bytes:
        try:
            return self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(key)))
        except ValueError:
            raise BadRequest("the roster holds a key that is not valid") from None

    def check(self, roster: list[Member]) -> None:
        if len(roster) < MIN_SITES or len({member.key for member in roster}) < len(roster):
            raise Refused.by(
                Rule.MASKS, f"they need {MIN_SITES} sites or more, each with its own key"
            )
        others = [member for member in roster if member.key != self.public]
        if self._pinned and (
            wrong := [m.name for m in others if self._pinned.get(m.name) != m.key]
        ):
            raise Refused.by(
                Rule.MASKS,
                f"the key given for {listing(wrong)} is not one that the steward pinned. "
                "Ask the steward to pin it, or leave that site out",
            )


class Masks:
    """One site's masks within one roster. They depend on every member's salt and on a context,
    which must name all that the masked numbers depend on: then no mask hides two things."""

    def __init__(self, keyring: Keyring, roster: list[Member], own: Member) -> None:
        keyring.check(roster)
        self.roster = roster
        self.index = roster.index(own)
        ring = {(self.index + step) % len(roster) for step in range(-REACH, REACH + 1)}
        self._neighbours = ring - {self.index}
        salt = digest(*roster).encode()

        @cache
        def cipher(other: int) -> AESGCM:
            shared = keyring.shared(roster[other].key)
            return AESGCM(HKDF(SHA256(), 32, salt, b"fedfit masks 1").derive(shared))

        self._cipher = cipher
        # Only this site can derive it, and it is the same for as long as the ciphers are.
        self._pad = HKDF(SHA256(), 32, salt, b"fedfit pad 1").derive(keyring.shared(own.key))

    def hide(self, values: Array, context: str, padded: bool = False) -> bytes:
        """If `padded`, even the total over the roster is hidden, from all but its members."""
        try:
            numbers = fixed_point.encode(values)
        except OverflowError:
            largest = fixed_point.LARGEST
            raise DataError(f"a sum exceeds {largest:.0e}, too large to mask: rescale") from None
        for other in self._neighbours:
            mask = stream(self._cipher(other), context, numbers)
            (np.add if other > self.index else np.subtract)(numbers, mask, out=numbers)
        if padded and not self.index:
            numbers += stream(AESGCM(self._pad), context, numbers)
        return fixed_point.pack(numbers)

    @cached_property
    def sealed(self) -> list[str]:
        """From the first site: the key of its pad, encrypted for each member."""
        ciphers = map(self._cipher, range(0 if self.index else len(self.roster)))
        return [cipher.encrypt(_SEAL, self._pad, None).hex() for cipher in ciphers]

    def read(self, evidence: Evidence, context: str) -> Array:
        """A padded total."""
        try:
            key = self._cipher(0).decrypt(_SEAL, bytes.fromhex(evidence.sealed[self.index]), None)
            numbers = fixed_point.unpack(evidence.total)
            return fixed_point.decode(numbers - stream(AESGCM(key), context, numbers))
        except IndexError, InvalidTag, ValueError:
            raise BadRequest("the relayed total is not that of all the sites") from None


def stream(cipher: AESGCM, context: str, like: Indices) -> np.ndarray:
    """Uniform limbs: the cipher's key stream, with a digest as its nonce."""
    data = cipher.encrypt(bytes.fromhex(context), bytes(4 * like.size), None)
    return np.frombuffer(data, "<u4", like.size).reshape(like.shape)
