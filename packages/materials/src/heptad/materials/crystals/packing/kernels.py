"""The loops of the packing comparison. They call each other, so Numba's cache needs them in one file.

Molecules are centred on their own centroids and in their skeleton's atom order. A pose takes a point y of the second
crystal to R·y + t in the first, and R may be improper. Loops are written out, since array expressions compile slowly.
"""

import numpy as np

from heptad.shared.jit import fast

from ..shells import Floats, Integers


@fast
def _rotation(sums: Floats, hand: float, out: Floats) -> None:
    """Set `out` to the R of determinant `hand` that maximises Σ a·Rb, given sums[i, j] = Σ aᵢbⱼ.

    Its quaternion is the top eigenvector of Horn's matrix. Jacobi's method finds one for a line or a point too.
    """
    # Rows 0-3 are the matrix, and rows 4-7 gather its eigenvectors as columns.
    m = np.empty((8, 4))
    trace, scale = hand * (sums[0, 0] + sums[1, 1] + sums[2, 2]), 0.0
    m[0, 0] = trace
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        m[0, i + 1] = m[i + 1, 0] = hand * (sums[k, j] - sums[j, k])
        for j in range(3):
            m[i + 1, j + 1] = hand * (sums[i, j] + sums[j, i]) - trace * (i == j)
            scale += abs(sums[i, j])
    for i in range(16):
        m[4 + i // 4, i % 4] = i % 5 == 0
    quiet = 0
    for turn in range(200):
        p, q = turn // 4 % 3, turn % 4
        if q <= p:
            continue
        quiet = quiet + 1 if abs(m[p, q]) <= 1e-13 * scale else 0
        if quiet == 6:
            break
        if quiet:
            continue
        theta = (m[q, q] - m[p, p]) / (2 * m[p, q])
        tangent = (1.0 if theta >= 0 else -1.0) / (abs(theta) + np.sqrt(theta * theta + 1))
        cosine = 1 / np.sqrt(tangent * tangent + 1)
        sine = tangent * cosine
        for k in range(8):
            m[k, p], m[k, q] = cosine * m[k, p] - sine * m[k, q], sine * m[k, p] + cosine * m[k, q]
        for k in range(4):
            m[p, k], m[q, k] = cosine * m[p, k] - sine * m[q, k], sine * m[p, k] + cosine * m[q, k]
    top = 0
    for k in range(1, 4):
        top = k if m[k, k] > m[top, top] else top
    w = m[4, top]
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        x, y, z = m[5 + i, top], m[5 + j, top], m[5 + k, top]
        out[i, i] = hand * (1 - 2 * (y * y + z * z))
        out[i, j] = hand * 2 * (x * y - w * z)
        out[j, i] = hand * 2 * (x * y + w * z)


@fast
def relabel(a: Floats, b: Floats, rotation: Floats, table: Integers, order: Integers) -> float:
    """Set `order` to the relabelling under which R·b[order] lies on `a`, and return the mean squared distance.

    Each level takes the move that best places the centroids of the orbits that later levels leave open.
    """
    n = len(a)
    # Columns 0-2 are R·b, and 3-5 the sum of the differences in each orbit.
    work = np.empty((n, 6))
    for i in range(n):
        order[i] = i
        for x in range(3):
            work[i, x] = rotation[x, 0] * b[i, 0] + rotation[x, 1] * b[i, 1] + rotation[x, 2] * b[i, 2]
    at = 1
    for _ in range(table[0]):
        orbits, sizes, moves = at + 1, at + 1 + n, at + 1 + 2 * n
        at, best, least = moves + table[at] * n, moves, 1e300
        for move in range(moves, at, n):
            for i in range(n):
                work[i, 3] = work[i, 4] = work[i, 5] = 0.0
            for i in range(n):
                for x in range(3):
                    work[table[orbits + i], 3 + x] += a[i, x] - work[order[table[move + i]], x]
            cost = 0.0
            for i in range(n):
                cost += (work[i, 3] * work[i, 3] + work[i, 4] * work[i, 4] + work[i, 5] * work[i, 5]) / table[sizes + i]
            if cost < least:
                best, least = move, cost
        for i in range(n):
            work[i, 3] = order[table[best + i]]
        for i in range(n):
            order[i] = int(work[i, 3])
    total = 0.0
    for i in range(n):
        for x in range(3):
            apart = a[i, x] - work[order[i], x]
            total += apart * apart
    return total / n


@fast
def _add_products(a: Floats, b: Floats, order: Integers, sums: Floats) -> None:
    for i in range(len(a)):
        for x in range(3):
            for y in range(3):
                sums[x, y] += a[i, x] * b[order[i], y]


@fast
def overlay(
    a: Floats, blurred: Floats, b: Floats, seeds: Integers, table: Integers, rotations: Floats, errors: Floats
) -> None:
    """Lay molecule `b` on `a` from each seed and in both hands, and fill in `rotations` (2s, 3, 3) and the RMSDs (2s,).

    An overlay that ends like an earlier one gets the RMSD 1e300.
    """
    order, sums = np.empty(len(a), np.int64), np.empty((3, 3))
    for start in range(len(errors)):
        rotation, error = rotations[start], 1e300
        for turn in range(6 if table[0] else 1):
            for x in range(9):
                sums[x // 3, x % 3] = 0.0
            _add_products(a if turn else blurred, b, order if turn else seeds[start // 2], sums)
            _rotation(sums, 1.0 - 2 * (start % 2), rotation)
            before, error = error, relabel(a, b, rotation, table, order)
            if before - error < 1e-10:
                break
        errors[start] = np.sqrt(error)
        for earlier in range(start % 2, start, 2):
            change = 0.0
            for x in range(9):
                change += abs(rotation[x // 3, x % 3] - rotations[earlier, x // 3, x % 3])
            if change < 1e-6:
                errors[start] = 1e300


@fast
def grow(
    a_points: Floats,
    a_rows: Integers,
    a_centres: Floats,
    b_points: Floats,
    b_rows: Integers,
    b_centres: Floats,
    table: Integers,
    limits: Floats,
    hands: Floats,
    rotations: Floats,
    shifts: Floats,
    partners: Integers,
    errors: Floats,
) -> None:
    """Refine each pose in place: pair the molecules that lie within the round's limit, fit those, and go on.

    A row is a molecule's first point, its end, and its skeleton's place in `table`. `partners` (poses, molecules of a)
    gets the molecule of b, or -1, and `errors` the pair's mean squared distance, both at the last limit.
    """
    order, kept = np.empty(len(a_points), np.int64), np.empty(len(a_points), np.int64)
    taken = np.empty(len(b_rows), np.int64)
    # Rows 0-2 are Σ a bᵀ, 3 and 4 are Σ a and Σ b, and 5 is a centre of a in the frame of b.
    sums = np.empty((6, 3))
    for pose in range(len(hands)):
        rotation, shift, before = rotations[pose], shifts[pose], -1.0
        for turn in range(len(limits)):
            atoms, total = 0, 0.0
            for x in range(15):
                sums[x // 3, x % 3] = 0.0
            for j in range(len(b_rows)):
                taken[j] = 0
            for i in range(len(a_rows)):
                a, best, least = a_points[a_rows[i, 0] : a_rows[i, 1]], -1, limits[turn] * limits[turn]
                for x in range(3):
                    sums[5, x] = 0.0
                    for y in range(3):
                        sums[5, x] += rotation[y, x] * (a_centres[i, y] - shift[y])
                p, q, r = sums[5, 0], sums[5, 1], sums[5, 2]
                for j in range(len(b_rows)):
                    u, v, w = p - b_centres[j, 0], q - b_centres[j, 1], r - b_centres[j, 2]
                    # The centroids' distance adds to the centred molecules' in squares, so it rules most pairs out.
                    error = u * u + v * v + w * w
                    if error < least and b_rows[j, 2] == a_rows[i, 2] and not taken[j]:
                        b = b_points[b_rows[j, 0] : b_rows[j, 1]]
                        error += relabel(a, b, rotation, table[a_rows[i, 2] :], order)
                        if error < least:
                            best, least, order, kept = j, error, kept, order
                partners[pose, i], errors[pose, i] = best, least
                if best >= 0:
                    taken[best], atoms, total = 1, atoms + len(a), total + least * len(a)
                    _add_products(a, b_points[b_rows[best, 0] : b_rows[best, 1]], kept, sums)
                    for x in range(3):
                        sums[3, x] += len(a) * a_centres[i, x]
                        sums[4, x] += len(a) * b_centres[best, x]
                        for y in range(3):
                            sums[x, y] += len(a) * a_centres[i, x] * b_centres[best, y]
            settled = limits[turn] == limits[-1] and abs(total - before) < 1e-7
            if settled or not atoms or turn == len(limits) - 1:
                break
            before = total
            for x in range(3):
                for y in range(3):
                    sums[x, y] -= sums[3, x] * sums[4, y] / atoms
                    # A faint pull to the last rotation keeps it where the pairs, a point or a line, leave it free.
                    sums[x, y] += 1e-8 * rotation[x, y]
            _rotation(sums, hands[pose], rotation)
            for x in range(3):
                shift[x] = sums[3, x] / atoms
                for y in range(3):
                    shift[x] -= rotation[x, y] * sums[4, y] / atoms


@fast
def mark(
    points: Floats,
    starts: Integers,
    members: Integers,
    places: Floats,
    cell: Floats,
    spans: Floats,
    reach: float,
    marks: Floats,
) -> None:
    """Fill `marks` (members, atoms), which start at zero, with numbers that only a change of surroundings changes.

    Each is a mean of sin(2d)/2 over the molecules within `reach`, for the distances d from the atom to their centroids,
    and from its own centroid to their atoms. A wave, unlike d itself, does not average the directions out.
    `places` are fractional centroids, and a ball of that reach covers `spans` cells to either side.
    """
    for row in range(len(members)):
        own, total = members[row], 0.0
        for other in range(len(places)):
            f, g = places[other, 0] - places[own, 0], places[other, 1] - places[own, 1]
            h = places[other, 2] - places[own, 2]
            for i in range(int(np.ceil(-f - spans[0])), int(np.ceil(-f + spans[0]))):
                for j in range(int(np.ceil(-g - spans[1])), int(np.ceil(-g + spans[1]))):
                    for k in range(int(np.ceil(-h - spans[2])), int(np.ceil(-h + spans[2]))):
                        x = (f + i) * cell[0, 0] + (g + j) * cell[1, 0] + (h + k) * cell[2, 0]
                        y = (f + i) * cell[0, 1] + (g + j) * cell[1, 1] + (h + k) * cell[2, 1]
                        z = (f + i) * cell[0, 2] + (g + j) * cell[1, 2] + (h + k) * cell[2, 2]
                        # The weight falls to zero at the reach, so that rounding there changes nothing.
                        weight = reach - np.sqrt(x * x + y * y + z * z)
                        if weight > 0:
                            total, theirs = total + weight, 0.0
                            for at in range(starts[other], starts[other + 1]):
                                u, v, w = points[at, 0] + x, points[at, 1] + y, points[at, 2] + z
                                theirs += np.sin(2 * np.sqrt(u * u + v * v + w * w))
                            theirs /= starts[other + 1] - starts[other]
                            for atom in range(marks.shape[1]):
                                at = starts[own] + atom
                                u, v, w = points[at, 0] - x, points[at, 1] - y, points[at, 2] - z
                                marks[row, atom] += weight * (theirs + np.sin(2 * np.sqrt(u * u + v * v + w * w)))
        for atom in range(marks.shape[1]):
            marks[row, atom] /= 2 * total
