"""The ATen operators that a cell graph may hold.

Each is a pure function of its arguments or a random draw, and the shape of its result never depends on their values.
Left out: whatever reads memory, files or strides, whatever trusts an index or a pivot without checking it, and
samplers whose use of the generator depends on their input, through which one cell could signal to the next.
"""

from functools import cache
from typing import Any

import torch

BRANCH = "branch"  # the one step that is no ATen operator


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Any overload of these that torch tags as pointwise.
_POINTWISE = _names("""
    abs acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    ceil clamp clamp_max clamp_min copysign cos cosh digamma div elu eq erf erfc erfinv exp exp2 expm1 floor fmax fmin
    fmod ge gelu gt hardsigmoid hardtanh hypot isinf isnan le leaky_relu lerp lgamma log log10 log1p log2 logaddexp
    logical_and logical_not logical_or logical_xor logit lt maximum minimum mish mul nan_to_num ne neg pow reciprocal
    relu remainder round rsqrt rsub sgn sigmoid sign silu sin sinc sinh softplus sqrt sub tan tanh trunc where xlogy
""")
PRODUCTS = _names("mm.default bmm.default mv.default dot.default")
FACTORIES = _names("full.default eye.default eye.m arange.default arange.start arange.start_step linspace.default")
RANDOM_FACTORIES = _names("rand.default randn.default randint.low")
RANDOM_POINTWISE = _names("""
    bernoulli.default bernoulli.p uniform.default exponential.default normal_functional.default normal.Tensor_Tensor
    normal.Tensor_float normal.float_Tensor
""")
RANDOM = RANDOM_FACTORIES | RANDOM_POINTWISE | {"multinomial.default"}
VIEWS = _names("""
    reshape.default permute.default expand.default select.int slice.Tensor split.Tensor split_with_sizes.default
    unbind.int diagonal.default detach.default
""")
# They work along the axes that their `dim` or `dims` names.
ALONG_AXES = _names("""
    sum.dim_IntList mean.dim prod.dim_int amax.default amin.default max.dim min.dim argmax.default argmin.default
    var.correction std.correction var_mean.correction logsumexp.default linalg_vector_norm.default any.dim all.dim
    cumsum.default cumprod.default logcumsumexp.default _softmax.default _log_softmax.default sort.default sort.stable
    cummax.default cummin.default median.dim kthvalue.default topk.default flip.default roll.default glu.default
    slice.Tensor select.int split.Tensor split_with_sizes.default unbind.int cat.default stack.default gather.default
    scatter.src scatter.value scatter_add.default select_scatter.default slice_scatter.default linalg_cross.default
    _fft_r2c.default _fft_c2r.default _fft_c2c.default
""")
DECOMPOSITIONS = _names("""
    _linalg_solve_ex.default linalg_inv_ex.default linalg_cholesky_ex.default linalg_solve_triangular.default
    cholesky_inverse.default cholesky_solve.default linalg_matrix_exp.default linalg_qr.default _linalg_svd.default
    _linalg_eigh.default _linalg_det.default _linalg_slogdet.default linalg_householder_product.default
""")
_OTHERS = _names("""
    _to_copy.default native_layer_norm.default tril.default triu.default diag_embed.default diagonal_scatter.default
    constant_pad_nd.default repeat.default index.Tensor index_select.default index_put.default index_add.default
    _conj_physical.default view_as_real.default complex.default polar.default view_as_complex.default
    convolution.default
""")
_LISTED = PRODUCTS | FACTORIES | RANDOM | VIEWS | ALONG_AXES | DECOMPOSITIONS | _OTHERS


def is_pointwise(name: str) -> bool:
    return name.partition(".")[0] in _POINTWISE


@cache
def allowed(name: str) -> Any:
    """The operator for a name such as "add.Tensor", or None if a graph may not hold it."""
    packet, _, overload = name.partition(".")
    if name not in _LISTED and not (is_pointwise(name) and overload in getattr(torch.ops.aten, packet).overloads()):
        return None
    operator = getattr(getattr(torch.ops.aten, packet), overload)
    pure = name in _LISTED or (torch.Tag.pointwise in operator.tags and not operator._schema.is_mutable)
    return operator if pure else None


_MASK = "Its result's shape depends on the data. Compute every choice, and combine them with a mask or `torch.where`."
_REWRITES = {
    "_local_scalar_dense": (
        "It takes a value out of a tensor into Python, as `if`, `while`, `assert`, `.item()` and `.numpy()` do. "
        "Stay in torch: give a loop a fixed count, and choose with `torch.where`, for each cell apart."
    ),
    **dict.fromkeys(
        ("_sample_dirichlet", "_standard_gamma", "poisson", "binomial"),
        "It samples by rejection. For a random point on the simplex, take a softmax of logits plus `torch.randn_like`.",
    ),
    **dict.fromkeys(
        ("as_strided", "as_strided_scatter"),
        "It works on strides, as `unfold` and `fill_diagonal_` do. Stack slices, or multiply by a mask.",
    ),
    "_trilinear": "Write the bilinear layer with `torch.einsum`.",
    "integer_division": "It divides integers by a tensor or by -1, which can overflow. Divide by a positive number.",
    "copy_": "It overwrites the input, a parameter or a buffer. Build the result in a new tensor.",
    "python_random": "It draws from Python's or numpy's generator. Draw with torch, as in `torch.rand_like`.",
    "shared_parameter": "It uses a parameter of the branch or of another layer. Give each module its own.",
    **dict.fromkeys(("nonzero", "masked_select", "boolean_index", "_unique2", "repeat_interleave"), _MASK),
}


def how_to_rewrite(name: str) -> str:
    general = (
        "Write it with arithmetic, reductions, sorting, matrix products, indexing by integers, FFTs, "
        "or `torch.linalg`'s solve, inv, det, cholesky, qr, svd, eigh and matrix_exp."
    )
    return _REWRITES.get(name.partition(".")[0], f"`{name}` is not an operator that a graph may hold. {general}")
