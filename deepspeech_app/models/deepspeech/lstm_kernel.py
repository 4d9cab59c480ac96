"""An LSTM's time loop and its backward pass, compiled for this processor.

Frames are packed: clip after clip, with no padding. Every sum runs in one fixed order.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from deepspeech_app.compiled import compiled

Floats = NDArray[np.float32]
Rows = NDArray[np.int64]

# A block of the product fills the vector registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
PANEL, _BLOCK_ROWS = (64, 6) if _HAS_AVX512 else (32, 3)

_ONE, _HALF, _SATURATED = np.float32(1), np.float32(0.5), np.float32(9)


def _tanh_fraction(depth: int) -> list[tuple[np.float32, ...]]:
    """tanh(x) / x as two polynomials in x squared, from Lambert's continued fraction."""
    square = Polynomial([0, 1])
    top, bottom = Polynomial([1]), Polynomial([2 * depth + 1])
    for level in reversed(range(depth)):
        top, bottom = bottom, (2 * level + 1) * bottom + square * top
    return [tuple(np.float32(c / top.coef[0]) for c in p.coef[::-1]) for p in (top, bottom)]


_TOP, _BOTTOM = _tanh_fraction(13)  # closer than float32 can tell, up to _SATURATED


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_block(typing: Any, x: Any, panel: Any, out: Any, column: Any) -> Any:
    """out[:, column : column + PANEL] = x @ panel, for up to _BLOCK_ROWS rows.

    It is written in LLVM's vectors, because no loop in numba keeps its sums in registers.
    """
    vector, index = ir.VectorType(ir.FloatType(), PANEL), ir.IntType(64)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), PANEL), None)

    def generate(target: Any, builder: Any, signature: Any, values: Any) -> None:
        x, panel, out = (
            target.make_array(kind)(target, builder, value)
            for kind, value in zip(signature.args[:3], values, strict=False)
        )
        rows, depth = cgutils.unpack_tuple(builder, x.shape)
        columns = cgutils.unpack_tuple(builder, out.shape)[1]

        def at(array: Any, row: Any, stride: Any, column: Any, kind: Any) -> Any:
            place = builder.gep(array.data, [builder.add(builder.mul(row, stride), column)])
            return builder.bitcast(place, kind.as_pointer())

        for count in range(1, _BLOCK_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", rows, index(count))):
                sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(count)]
                with cgutils.for_range(builder, depth) as loop:
                    place = at(panel, loop.index, index(PANEL), index(0), vector)
                    weights = builder.load(place, align=4)
                    for row, total in enumerate(sums):
                        one = builder.load(at(x, index(row), depth, loop.index, ir.FloatType()))
                        spread = builder.insert_element(vector(None), one, index(0))
                        spread = builder.shuffle_vector(spread, spread, first_lane)
                        term = builder.fmul(spread, weights, flags=["contract"])
                        term = builder.fadd(builder.load(total), term, flags=["contract"])
                        builder.store(term, total)
                for row, total in enumerate(sums):
                    place = at(out, index(row), columns, values[3], vector)
                    builder.store(builder.load(total), place, align=4)

    return numba.void(x, panel, out, numba.int64), generate


@compiled
def _multiply(x: Floats, rows: int, panels: Floats, out: Floats) -> None:
    """out = x @ matrix, for the first rows. `panels` is [columns / PANEL, depth, PANEL]."""
    blocks = (rows + _BLOCK_ROWS - 1) // _BLOCK_ROWS
    for number in range(len(panels)):
        for block in range(blocks):
            start, stop = rows * block // blocks, rows * (block + 1) // blocks
            _multiply_block(x[start:stop], panels[number], out[start:stop], number * PANEL)


@compiled
def _tanh(x: Any) -> Any:
    """The C library's cannot be vectorised. A NaN stays one, so that its step is skipped."""
    x = _SATURATED if x > _SATURATED else -_SATURATED if x < -_SATURATED else x
    square, top, bottom = x * x, _TOP[0], _BOTTOM[0]
    for term in range(1, len(_TOP)):
        top = top * square + _TOP[term]
    for term in range(1, len(_BOTTOM)):
        bottom = bottom * square + _BOTTOM[term]
    return x * top / bottom


@compiled
def _activate(gate: Floats, product: Floats, is_sigmoid: bool) -> None:
    scale = _HALF if is_sigmoid else _ONE
    for unit in range(len(gate)):
        gate[unit] = scale * _tanh(scale * (gate[unit] + product[unit])) + (_ONE - scale)


@compiled
def forward(
    firsts: Rows,
    lengths: Rows,
    stride: int,
    panels: Floats,
    gates: Floats,
    saved: Floats,
    states: Floats,
    products: Floats,
) -> None:
    """Clip n runs from row firsts[n], by `stride`. Longer clips come first.

    `gates` is [rows, 4, width]. It comes with the input's product, and leaves activated. `saved`
    is [4, rows, width]: the output, the state and the cell before it, and the new cell's tanh.
    `states` is [2, clips, width] and `products` is [clips, 4 * width], both zeros to work in.
    """
    clips, width = len(lengths), gates.shape[2]
    for step in range(lengths[0]):
        while lengths[clips - 1] <= step:
            clips -= 1
        _multiply(states[0], clips, panels, products)
        for clip in range(clips):
            row, state, cell = firsts[clip] + stride * step, states[0, clip], states[1, clip]
            for gate in range(4):
                _activate(gates[row, gate], products[clip, gate * width :], gate != 2)
            entry, forget, new, out = gates[row, 0], gates[row, 1], gates[row, 2], gates[row, 3]
            output, old_state, old_cell = saved[0, row], saved[1, row], saved[2, row]
            squashed = saved[3, row]
            for unit in range(width):
                old_state[unit], old_cell[unit] = state[unit], cell[unit]
            for unit in range(width):
                cell[unit] = forget[unit] * cell[unit] + entry[unit] * new[unit]
            for unit in range(width):
                squashed[unit] = _tanh(cell[unit])
            for unit in range(width):
                state[unit] = output[unit] = out[unit] * squashed[unit]


@compiled
def backward(
    firsts: Rows,
    lengths: Rows,
    stride: int,
    panels: Floats,
    gates: Floats,
    saved: Floats,
    output_grads: Floats,
    gate_grads: Floats,
    states: Floats,
    current: Floats,
) -> None:
    """Fill `gate_grads`, which is [rows, 4 * width]. The last two are as in `forward`."""
    clips, width = 0, gates.shape[2]
    for step in range(lengths[0] - 1, -1, -1):
        while clips < len(lengths) and lengths[clips] > step:
            clips += 1
        for clip in range(clips):
            row, to_state, to_cell = firsts[clip] + stride * step, states[0, clip], states[1, clip]
            entry, forget, new, out = gates[row, 0], gates[row, 1], gates[row, 2], gates[row, 3]
            old_cell, squashed, grads = saved[2, row], saved[3, row], current[clip]
            to_forget, to_new, to_out = grads[width:], grads[2 * width :], grads[3 * width :]
            from_output, kept = output_grads[row], gate_grads[row]
            # One loop for each array that is written, or the compiler does not vectorise them.
            for n in range(width):
                to_state[n] += from_output[n]
            for n in range(width):
                to_cell[n] += to_state[n] * out[n] * (_ONE - squashed[n] * squashed[n])
            for n in range(width):
                grads[n] = to_cell[n] * new[n] * entry[n] * (_ONE - entry[n])
            for n in range(width):
                to_forget[n] = to_cell[n] * old_cell[n] * forget[n] * (_ONE - forget[n])
            for n in range(width):
                to_new[n] = to_cell[n] * entry[n] * (_ONE - new[n] * new[n])
            for n in range(width):
                to_out[n] = to_state[n] * squashed[n] * out[n] * (_ONE - out[n])
            for n in range(width):
                to_cell[n] *= forget[n]
            for n in range(4 * width):
                kept[n] = grads[n]
        _multiply(current, clips, panels, states[0])
