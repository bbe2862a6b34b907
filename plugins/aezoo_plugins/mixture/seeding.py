"""The first random key of a seed, without JAX.

JAX takes five compilations to draw it, and a small table's fit needs no other. So it is computed
here as JAX would, by Threefry-2x32 (Salmon et al. 2011).
"""

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY, _WORD = 0x1BD11BDA, 2**32


def first_key(seed: int) -> tuple[int, int]:
    """The two words of `nnx.Rngs(seed)()`: a counter of zero, enciphered by the key (0, seed)."""
    keys = 0, int(seed), int(seed) ^ _PARITY
    left, right, _ = keys
    for step in range(1, 6):
        for bits in _ROTATIONS[(step - 1) % 2]:
            left = (left + right) % _WORD
            right = left ^ (right << bits | right >> (32 - bits)) % _WORD
        left = (left + keys[step % 3]) % _WORD
        right = (right + keys[(step + 1) % 3] + step) % _WORD
    return left, right
