"""Arithmetic on short vectors, in place. These loops compile far faster than NumPy's operators."""

from pymc_potts.aliases import Array
from pymc_potts.jit import inlined
from pymc_potts.kernels.calls import routine, run


@inlined
def assign(result: Array, values: Array) -> None:
    """Copy a vector."""
    for index in range(result.size):
        result[index] = values[index]


@inlined
def swap(first: Array, second: Array) -> None:
    """Exchange the values of two vectors."""
    for index in range(first.size):
        first[index], second[index] = second[index], first[index]


@inlined
def add(result: Array, scale: float, values: Array) -> None:
    """Add a multiple of a vector."""
    for index in range(result.size):
        result[index] += scale * values[index]


@inlined
def dot(first: Array, second: Array) -> float:
    """Give the inner product."""
    total = 0.0
    for index in range(first.size):
        total += first[index] * second[index]
    return total


@inlined
def whiten(result: Array, root: Array, gradient: Array) -> None:
    """Give rootᵀ gradient. A root is a lower triangle, or one row that holds a diagonal."""
    for column in range(result.size):
        if len(root) == 1:
            result[column] = root[0, column] * gradient[column]
        else:
            result[column] = 0.0
            for row in range(column, result.size):
                result[column] += root[row, column] * gradient[row]


@inlined
def add_step(position: Array, scale: float, root: Array, white: Array) -> None:
    """Add a multiple of root @ white, which is a step given in whitened coordinates."""
    for row in range(position.size):
        if len(root) == 1:
            position[row] += scale * root[0, row] * white[row]
        else:
            for column in range(row + 1):
                position[row] += scale * root[row, column] * white[column]


@routine
def copy_values(result: Array, values: Array) -> None:
    """Copy a vector."""
    assign(result, values)


@routine
def if_changed(watched: Array, seen: Array, call: int) -> None:
    """Run a call unless it last ran with these values. A NaN in ``seen`` makes it run again."""
    for index in range(watched.size):
        if watched[index] != seen[index]:
            run(call)
            assign(seen, watched)
            return


@routine
def add_up_blocks(result: Array, blocks: Array, columns: Array) -> None:
    """Sum some columns of a matrix that has a row for each block of sites."""
    for index in range(result.size):
        result[index] = 0.0
        for block in range(len(blocks)):
            result[index] += blocks[block, columns[index]]
