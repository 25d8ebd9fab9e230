"""The pieces of a packing program. `atoms.py` copies their source into candidates. A packing is rows of (x, y, r)."""

import numpy as np
from numpy import ndarray
from numpy.random import Generator

N = 26


def distances(centers: ndarray) -> ndarray:
    """Between each pair. A circle is far from itself."""
    points = centers[:, 0] + 1j * centers[:, 1]
    return np.abs(points[:, None] - points) + 9 * np.eye(N)


def fitted(circles: ndarray) -> ndarray:
    """Shrinks the circles until they fit, then lets each grow into its room, and leaves a margin for rounding."""
    centers = circles[:, :2].clip(1e-3, 1 - 1e-3)
    apart, walls = distances(centers), np.minimum(centers, 1 - centers).min(1)
    radii = circles[:, 2].clip(1e-9, walls)
    radii *= (apart / (radii[:, None] + radii)).min(1).clip(max=1)
    for i in range(N):
        radii[i] = min(walls[i], (apart[i] - radii).min())
    return np.column_stack([centers, (radii - 1e-13).clip(min=0)])


def grid(rng: Generator) -> ndarray:
    """It starts from a 5 by 5 grid, with one more circle in a gap."""
    return np.array([(x, y) for x in np.linspace(0.1, 0.9, 5) for y in np.linspace(0.1, 0.9, 5)] + [(0.2, 0.2)])


def staggered(rng: Generator) -> ndarray:
    """It starts from staggered rows of 5, 5, 6, 5 and 5."""
    rows = [(5, 0.3), (5, 0.7), (6, 0.5), (5, 0.3), (5, 0.7)]
    return np.array([((i + shift) / n, (row + 0.5) / 5) for row, (n, shift) in enumerate(rows) for i in range(n)])


def rings(rng: Generator) -> ndarray:
    """It starts from one circle in the middle, and rings of 8 and 17 around it."""
    points = np.concatenate([r * np.exp(2j * np.pi * np.arange(n) / n) for n, r in [(1, 0), (8, 0.22), (17, 0.5)]])
    return (0.5 + np.column_stack([np.real(points), np.imag(points)])).clip(0.08, 0.92)


def spiral(rng: Generator) -> ndarray:
    """It starts from a golden-angle spiral, with a circle in each corner."""
    points = 0.43 * np.sqrt((np.arange(N - 4) + 0.5) / (N - 4)) * np.exp(2.39996j * np.arange(N - 4))
    corners = [(x, y) for x in (0.1, 0.9) for y in (0.1, 0.9)]
    return np.vstack([0.5 + np.column_stack([points.real, points.imag]), corners])


def scattered(rng: Generator) -> ndarray:
    """It starts from random centres."""
    return rng.uniform(0.05, 0.95, (N, 2))


def violations(circles: ndarray) -> ndarray:
    """How deep each circle reaches into each other circle, then into the four walls: shape (N, N + 4)."""
    centers, radii = circles[:, :2], circles[:, 2:]
    return radii - np.hstack([distances(centers) - radii.T, centers, 1 - centers])


def ascent(circles: ndarray, forces: ndarray) -> ndarray:
    """The gradient of the sum of radii, when each contact pushes back with its force."""
    centers = circles[:, :2]
    springs = forces[:, :N] / (distances(centers) + 1e-12)
    push = springs.sum(1, keepdims=True) * centers - springs @ centers + forces[:, N : N + 2] - forces[:, N + 2 :]
    return np.column_stack([push, 1 - forces.sum(1)])


def unmoved(circles: ndarray) -> ndarray:
    """The centres stay where they are put."""
    return circles


def penalty(circles: ndarray) -> ndarray:
    """Circles swell against springs that grow ever stiffer."""
    velocity = np.zeros_like(circles)
    for stiffness in np.geomspace(10, 1e5, 600):
        velocity = 0.9 * velocity + 0.15 / stiffness * ascent(circles, stiffness * violations(circles).clip(min=0))
        circles = circles + velocity
    return circles


def multipliers(circles: ndarray) -> ndarray:
    """Circles swell against soft springs, and each contact learns the force that removes its overlap."""
    velocity, learned = np.zeros_like(circles), np.zeros((N, N + 4))
    for _ in range(600):
        forces = (learned + 30 * violations(circles)).clip(min=0)
        learned += 0.05 * (forces - learned)
        velocity = 0.85 * velocity + 0.005 * ascent(circles, forces)
        circles = circles + velocity
    return circles


def restart(best: ndarray, first: ndarray, rng: Generator) -> ndarray:
    """Each round tries a shaken copy of the first layout."""
    return first + rng.normal(0, 0.04, first.shape) * [1, 1, 0]


def hop(best: ndarray, first: ndarray, rng: Generator) -> ndarray:
    """Each round shakes the best packing so far."""
    return best + rng.normal(0, 0.06, best.shape) * [1, 1, 0]


def relocate(best: ndarray, first: ndarray, rng: Generator) -> ndarray:
    """Each round moves one of the smallest circles of the best packing to a random place."""
    circles = best.copy()
    circles[rng.choice(np.argsort(best[:, 2])[:6])] = [*rng.uniform(0.05, 0.95, 2), 0.02]
    return circles
