"""The compiled per-layout kernels. They release the GIL, so that threads process a batch in parallel."""

import numpy as np
from numba import njit

LANE_COUNT = 64  # frequencies that are solved in parallel, in vector registers
ROWS_PER_BLOCK = 16  # so that a block of looked-up entries stays in the processor's cache
DEFLATION_TOLERANCE = 1e-9  # a direction that orthogonalising shrinks by this much is rounding noise

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


@kernel
def find_unknowns(metal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kinds (N,) of a mesh's unknowns, and the index (N, N) of each pair in a flattened table."""
    side = len(metal)
    buffer = np.empty((3, 4 * side * side), np.int32)
    kinds, us, vs = buffer[0], buffer[1], buffer[2]
    unknown_count = 0
    for kind in range(4):
        for u in range(side):
            for v in range(side):
                here, below = metal[u, v], metal[(u + 1) % side, v]
                right, diagonal = metal[u, (v + 1) % side], metal[(u + 1) % side, (v + 1) % side]
                falling = here and diagonal and not (below or right)
                rising = below and right and not (here or diagonal)
                if (here and below, here and right, falling, rising)[kind]:
                    kinds[unknown_count], us[unknown_count], vs[unknown_count] = kind, u, v
                    unknown_count += 1
    table_indices = np.empty((unknown_count, unknown_count), np.uint32)
    for row in range(unknown_count):
        kind, u, v = kinds[row], us[row], vs[row]
        for column in range(unknown_count):
            du, dv = u - us[column], v - vs[column]
            pair = 4 * kind + kinds[column]
            table_indices[row, column] = (pair * side + du + side * (du < 0)) * side + dv + side * (dv < 0)
    return kinds[:unknown_count], table_indices


@kernel
def _gather_matrix(table: np.ndarray, table_indices: np.ndarray) -> np.ndarray:
    matrix = np.empty(table_indices.shape)
    for row in range(len(table_indices)):
        for column in range(len(table_indices)):
            matrix[row, column] = table[table_indices[row, column]]
    return matrix


@kernel
def _solve_pair(lower: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Overwrite x and y with their solutions under the Cholesky factor `lower`."""
    for row in range(len(x)):
        sum_x = sum_y = 0.0
        for column in range(row):
            sum_x += lower[row, column] * x[column]
            sum_y += lower[row, column] * y[column]
        x[row], y[row] = (x[row] - sum_x) / lower[row, row], (y[row] - sum_y) / lower[row, row]
    for row in range(len(x) - 1, -1, -1):
        solved_x, solved_y = x[row] / lower[row, row], y[row] / lower[row, row]
        x[row], y[row] = solved_x, solved_y
        for column in range(row):
            x[column] -= lower[row, column] * solved_x
            y[column] -= lower[row, column] * solved_y


@kernel
def _multiply_pair(matrix: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    new_x, new_y = np.empty(len(x)), np.empty(len(x))
    for row in range(len(x)):
        sum_x = sum_y = 0.0
        for column in range(len(x)):
            sum_x += matrix[row, column] * x[column]
            sum_y += matrix[row, column] * y[column]
        new_x[row], new_y[row] = sum_x, sum_y
    return new_x, new_y


@kernel
def _dot_product(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@kernel
def _extend_basis(basis: np.ndarray, size: int, direction: np.ndarray) -> int:
    """Orthonormalise `direction` and append it, or zero it if linearly dependent; return the new size."""
    initial_norm_squared = _dot_product(direction, direction)
    for _ in range(2):  # Gram-Schmidt needs a second pass to be orthogonal to rounding
        for basis_index in range(size):
            overlap = _dot_product(basis[basis_index], direction)
            for i in range(len(direction)):
                direction[i] -= overlap * basis[basis_index, i]
    final_norm_squared = _dot_product(direction, direction)
    is_new = final_norm_squared > DEFLATION_TOLERANCE**2 * initial_norm_squared
    scale = 1 / np.sqrt(final_norm_squared) if is_new else 0.0
    for i in range(len(direction)):
        direction[i] *= scale
        basis[size, i] = direction[i]
    return size + is_new


@kernel
def _build_krylov_basis(
    shifted: np.ndarray, inductance: np.ndarray, ports: np.ndarray, steps: int
) -> np.ndarray:
    """Orthonormal rows, two a step, that span the currents which a plane wave can excite."""
    lower = np.linalg.cholesky(shifted)
    basis, size = np.empty((2 * steps, len(lower))), 0
    x, y = ports[0].copy(), ports[1].copy()
    for step in range(steps):
        if step:
            x, y = _multiply_pair(inductance, x, y)
        _solve_pair(lower, x, y)
        size = _extend_basis(basis, size, x)
        size = _extend_basis(basis, size, y)
    return basis[:size]


@kernel
def _project_system(
    tables: np.ndarray, table_indices: np.ndarray, basis: np.ndarray, ports: np.ndarray
) -> np.ndarray:
    """Lower triangles, row by row, of [[V A V^T, V B], [B^T V^T, 0]]: a column per table, then one for B."""
    terms, (size, unknown_count) = tables.shape[1], basis.shape
    columns = np.ascontiguousarray(basis.T)
    # A is symmetric: only the blocks on and below its diagonal are used, the former at half weight.
    half = np.empty((unknown_count, terms * size))
    for start in range(0, unknown_count, ROWS_PER_BLOCK):
        stop = min(start + ROWS_PER_BLOCK, unknown_count)
        block = np.empty(((stop - start) * terms, stop))
        for row in range(start, stop):
            for term in range(terms):
                line = block[(row - start) * terms + term]
                for column in range(start):
                    line[column] = tables[table_indices[row, column], term]
                for column in range(start, stop):
                    line[column] = 0.5 * tables[table_indices[row, column], term]
        np.dot(block, columns[:stop], half[start:stop].reshape(len(block), size))
    projected = np.dot(basis, half)

    bordered = np.zeros((_get_row_offset(size + 2), terms + 1))
    for i in range(size):
        for j in range(i + 1):
            for term in range(terms):
                bordered[_get_row_offset(i) + j, term] = (
                    projected[i, term * size + j] + projected[j, term * size + i]
                )
        for port in range(2):
            bordered[_get_row_offset(size + port) + i, terms] = _dot_product(basis[i], ports[port])
    return bordered


@kernel
def _get_row_offset(row: int) -> int:
    return row * (row + 1) // 2


@kernel
def _eliminate_unknowns(entries: np.ndarray, size: int) -> None:
    """Eliminate the first `size` unknowns of bordered matrices, which leaves -B^T A^-1 B in the corner.

    A row of `entries` is one matrix entry: its real parts at each lane's frequency, then its imaginary parts.
    Loss keeps every pivot nonzero, so no rows are swapped, and all frequencies take the same path.
    """
    inverse, factor = np.empty(2 * LANE_COUNT), np.empty(2 * LANE_COUNT)
    for k in range(size):
        pivot = entries[_get_row_offset(k) + k]
        for real in range(LANE_COUNT):
            imag = real + LANE_COUNT
            scale = 1 / (pivot[real] * pivot[real] + pivot[imag] * pivot[imag])
            inverse[real], inverse[imag] = pivot[real] * scale, -pivot[imag] * scale
        for i in range(k + 1, size + 2):
            first = entries[_get_row_offset(i) + k]
            for real in range(LANE_COUNT):
                imag = real + LANE_COUNT
                factor[real] = first[real] * inverse[real] - first[imag] * inverse[imag]
                factor[imag] = first[real] * inverse[imag] + first[imag] * inverse[real]
            for j in range(k + 1, i + 1):
                target, source = entries[_get_row_offset(i) + j], entries[_get_row_offset(j) + k]
                for real in range(LANE_COUNT):
                    imag = real + LANE_COUNT
                    a, b, c, d = factor[real], factor[imag], source[real], source[imag]
                    target[real] -= a * c - b * d
                    target[imag] -= a * d + b * c


@kernel
def sweep_frequencies(
    metal: np.ndarray,
    couplings: np.ndarray,
    shifted: np.ndarray,
    inductance: np.ndarray,
    tables: np.ndarray,
    weights: np.ndarray,
    steps: int,
    responses: np.ndarray,
) -> None:
    """Write one mesh's B^T A^-1 B into `responses` (2, 2, F), which must be zeroed.

    `tables` is (entries, terms) and real. `weights` (groups, terms + 1, 2 * LANE_COUNT) holds the real and
    imaginary parts of each term's factor, for groups of LANE_COUNT frequencies.
    """
    kinds, table_indices = find_unknowns(metal)
    unknown_count = len(kinds)
    if not unknown_count:
        return
    ports = np.empty((2, unknown_count))
    for i in range(unknown_count):
        ports[0, i], ports[1, i] = couplings[kinds[i], 0], couplings[kinds[i], 1]
    if unknown_count <= 2 * steps:
        basis = np.eye(unknown_count)
    else:
        basis = _build_krylov_basis(
            _gather_matrix(shifted, table_indices), _gather_matrix(inductance, table_indices), ports, steps
        )
    size = len(basis)
    bordered = _project_system(tables, table_indices, basis, ports)
    entries = np.empty((len(bordered), 2 * LANE_COUNT))
    for group in range(len(weights)):
        np.dot(bordered, weights[group], entries)
        _eliminate_unknowns(entries, size)
        for i in range(2):
            for j in range(2):
                corner = entries[_get_row_offset(size + max(i, j)) + size + min(i, j)]
                for lane in range(min(LANE_COUNT, responses.shape[2] - group * LANE_COUNT)):
                    responses[i, j, group * LANE_COUNT + lane] = -complex(
                        corner[lane], corner[lane + LANE_COUNT]
                    )
