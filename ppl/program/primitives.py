"""JAX's primitives by how they treat the elements of an array. The analyses prove nothing of any other."""

POINTWISE = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma
    igammac integer_pow is_finite le lgamma log log1p logistic lt max min mul name ne neg nextafter not or
    polygamma polynomial pow regularized_incomplete_beta rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor
    """.split()  # noqa: SIM905
)
REDUCTIONS = frozenset(
    "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor".split()  # noqa: SIM905
)
ALONG_AXIS = frozenset({"cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum"})
SCATTERS = frozenset({"scatter", "scatter-add", "scatter-max", "scatter-min", "scatter-mul", "scatter-sub"})
FACTORISATIONS = frozenset({"cholesky", "eigh", "lu", "qr", "svd"})  # of each matrix in a stack

# Those that only rearrange, with how many leading operands they move (0 for all). The rest are positions.
MOVES = {
    **dict.fromkeys(["concatenate", "pad", "reshape", "rev", "slice", "split", "squeeze"], 0),
    **dict.fromkeys(["stack", "tile", "transpose", "unstack"], 0),
    "dynamic_slice": 1,
    "dynamic_update_slice": 2,
    "gather": 1,
}
