"""NumPy's random numbers, made on the device: PCG64 (O'Neill 2014).

A step takes the 128-bit state s to ``a s + c``, and so does any number of steps, with another a and
c. Each thread jumps to its own numbers by those for powers of two (Brown 1994).
"""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from covey._backend.arrays import Array, Place
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import ceiling

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_THREAD_BITS, _THREADS, _TURNS = map(tl.constexpr, (7, 1 << 7, 32))


def uniforms(place: Place, generator: np.random.PCG64, count: int) -> Array:
    """What ``Generator(generator).random(count)`` would give."""
    known: Any = generator.state["state"]
    a, c, each = _MULTIPLIER, known["inc"], _TURNS.value * _THREADS.value
    numbers, bits = [a * known["state"] + c], (count + each).bit_length()
    for _ in range(bits):
        numbers += a, c
        a, c = a * a % 2**128, (a + 1) * c % 2**128
    words = [number >> shift & 2**64 - 1 for number in numbers for shift in (64, 0)]
    table, out = np.array(words, np.uint64), place.empty(count, place.xp.float64)
    launch(_uniforms, ceiling(count, each), table, bits, count, out)
    return out


@triton.jit
def _jumped(high: tl.tensor, low: tl.tensor, table: tl.tensor, bit: tl.tensor) -> tl.tuple:
    """The state after ``2 ** bit`` steps."""
    words = table + 2 + 4 * bit
    a_high, a_low = tl.load(words), tl.zeros_like(low) + tl.load(words + 1)
    product = low * a_low
    total = product + tl.load(words + 3)
    high = high * a_low + low * a_high + tl.umulhi(low, a_low) + tl.load(words + 2)
    return high + (total < product).to(tl.uint64), total


@triton.jit
def _uniforms(table: tl.tensor, bits: tl.tensor, count: tl.tensor, out: tl.tensor) -> None:
    slot = tl.program_id(0).to(tl.int64) * _TURNS * _THREADS + tl.arange(0, _THREADS)
    high = tl.load(table + 0 * slot)
    low = tl.load(table + 1 + 0 * slot)
    for bit in range(bits):
        further_high, further_low = _jumped(high, low, table, bit)
        wanted = slot >> bit & 1 == 1
        high, low = tl.where(wanted, further_high, high), tl.where(wanted, further_low, low)
    for _ in range(_TURNS):
        folded, turn = high ^ low, high >> 58
        rotated = folded >> turn | folded << (64 - turn & 63)
        tl.store(out + slot, (rotated >> 11).to(tl.float64) * 2.0**-53, slot < count)
        high, low = _jumped(high, low, table, _THREAD_BITS)
        slot += _THREADS
