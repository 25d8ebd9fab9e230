"""The pieces of an update rule. `atoms.py` copies their source into candidates; nothing here runs on the trusted side.

Every direction has a root mean square near Adam's, about 0.2, so that one range of learning rates fits all.
"""

from typing import Any

import torch
from torch import Tensor

State = dict[str, Any]


def average(state: State, key: str, value: Tensor, beta: float) -> Tensor:
    """An exponential moving average, corrected for its start at zero."""
    if key not in state:
        state[key] = torch.zeros_like(value)
    return state[key].lerp_(value, 1 - beta) / (1 - beta ** state["step"])


def newton_schulz(matrix: Tensor) -> Tensor:
    """Pushes every singular value toward one."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


def at_adams_size(update: Tensor) -> Tensor:
    return update * (0.2 / (update.square().mean().sqrt() + 1e-12))


def raw(grad: Tensor, state: State) -> Tensor:
    """The gradient as it comes."""
    return grad


def centralised(grad: Tensor, state: State) -> Tensor:
    """Each row of a matrix's gradient loses its mean."""
    return grad - grad.mean(1, keepdim=True) if grad.ndim > 1 else grad


def variance_reduced(grad: Tensor, state: State) -> Tensor:
    """The gradient is corrected by its change since the last step, then clipped to unit norm."""
    corrected = grad + 0.25 * (grad - state.get("last_grad", grad))
    state["last_grad"] = grad.clone()
    return corrected / corrected.norm().clamp(min=1)


def heavy_ball(grad: Tensor, state: State, beta: float) -> Tensor:
    """Momentum is a moving average of the gradients."""
    return average(state, "momentum", grad, beta)


def nesterov(grad: Tensor, state: State, beta: float) -> Tensor:
    """Momentum looks one step ahead, by counting the newest gradient again."""
    return grad.lerp(average(state, "momentum", grad, beta), beta)


def interpolated(grad: Tensor, state: State, beta: float) -> Tensor:
    """Momentum lies between the newest gradient and a slower average."""
    return grad.lerp(average(state, "momentum", grad, 1 - (1 - beta) / 3), beta)


def two_speed(grad: Tensor, state: State, beta: float) -> Tensor:
    """Momentum adds a very slow average, whose weight grows over the run, to the fast one."""
    slow = average(state, "slow_momentum", grad, 0.995)
    return average(state, "momentum", grad, beta) + 2 * state["progress"] * slow


def adam(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """Each element is divided by the root of its gradient's mean square."""
    return momentum / (average(state, "square", grad.square(), 0.99).sqrt() + 1e-8)


def belief(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """Each element is divided by how far its gradient tends to lie from the momentum."""
    surprise = (grad - momentum if state["step"] > 1 else grad).square()
    return momentum / (average(state, "surprise", surprise, 0.99).sqrt() + 1e-8)


def factored(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """The mean square is estimated from one average for each row and one for each column."""
    rows = average(state, "rows", grad.square().mean(1, keepdim=True), 0.99)
    columns = average(state, "columns", grad.square().mean(0, keepdim=True), 0.99)
    return momentum / ((rows / (rows.mean() + 1e-30) * columns).sqrt() + 1e-8)


def sign(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """Every element moves equally far, by the momentum's sign."""
    return 0.2 * momentum.sign()


def orthogonal(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """The momentum is orthogonalised, so that every singular direction moves equally far."""
    return 0.2 * max(momentum.shape) ** 0.5 * newton_schulz(momentum)


def orthogonal_by_row(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """The momentum is orthogonalised, then each row is divided by the root of its running mean square."""
    update = newton_schulz(momentum)
    return at_adams_size(update / (average(state, "rows", update.square().mean(1, keepdim=True), 0.95).sqrt() + 1e-8))


def orthogonal_sign(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """The momentum's sign is orthogonalised, then each element is divided by the root of its mean square."""
    update = newton_schulz(momentum.sign())
    return at_adams_size(update / (average(state, "square", update.square(), 0.95).sqrt() + 1e-8))


def eigenbasis(momentum: Tensor, grad: Tensor, state: State) -> Tensor:
    """Adam runs in the eigenbasis of the gradient's row and column covariances, refreshed every 20 steps."""
    covariances = average(state, "left", grad @ grad.T, 0.95), average(state, "right", grad.T @ grad, 0.95)
    if state["step"] % 20 == 1:
        state["bases"] = [torch.linalg.eigh(covariance.double()).eigenvectors.float() for covariance in covariances]
    left, right = state["bases"]
    return left @ adam(left.T @ momentum @ right, left.T @ grad @ right, state) @ right.T


def unmasked(update: Tensor, grad: Tensor) -> Tensor:
    """Every element is updated."""
    return update


def cautious(update: Tensor, grad: Tensor) -> Tensor:
    """Elements whose update opposes the newest gradient stay still, and the rest move further."""
    agrees = (update * grad > 0).to(update.dtype)
    return update * agrees / agrees.mean().clamp(min=1e-3)


def decoupled(weight: Tensor, update: Tensor) -> Tensor:
    """Weight decay shrinks the weights directly."""
    return weight


def cautious_decay(weight: Tensor, update: Tensor) -> Tensor:
    """Weight decay acts only where the update shrinks the weight too."""
    return weight * (weight * update > 0)


def last_iterate(weight: Tensor, state: State) -> None:
    """The weights are not averaged."""


def lookahead(weight: Tensor, state: State) -> None:
    """Every 5 steps, slow weights move most of the way to the fast ones, which restart there."""
    if state["step"] % 5 == 0:
        weight.copy_(state.setdefault("slow_weight", weight.clone()).lerp_(weight, 0.8))
