"""Random graphs of mixed types, for holding the batched rules against PyTensor."""

import numpy as np
import pytensor.tensor as pt

from exactbayes.inference.graph.function import BatchedFunction

N = 4  # every value in a graph is a vector of this length, and the batch is as long
INPUTS = [pt.tensor(dtype=dtype, shape=(N,)) for dtype in ("float64", "int64", "int8", "bool")]
DTYPES = "bool", "int8", "uint8", "int32", "int64", "float32", "float64"


def small(x):
    """Keep numbers in [0, 5], where every type is exact and a conversion is defined."""
    return pt.minimum(abs(x), 5)


def number(x):
    """A sum of booleans alone has no one meaning in PyTensor, and is left to its compiler."""
    return x.astype("int8") if x.dtype == "bool" else x


def place(x):
    return small(x).astype("int64") % N


OPERATIONS = [
    lambda rng, a, b, c: number(a) + b,
    lambda rng, a, b, c: pt.add(a, b, number(c)),
    lambda rng, a, b, c: pt.add(a > 0, b > 0, number(c)),
    lambda rng, a, b, c: pt.mul(a, b, c),
    lambda rng, a, b, c: a - b,
    lambda rng, a, b, c: a - (b > 0) - (c > 0),
    lambda rng, a, b, c: sum(x > 0 for x in (a, b, c)),
    lambda rng, a, b, c: -a,
    lambda rng, a, b, c: a / 4,
    lambda rng, a, b, c: a // 2,
    lambda rng, a, b, c: a % 3,
    lambda rng, a, b, c: small(a) ** int(rng.integers(4)),
    lambda rng, a, b, c: pt.floor(4 * pt.log1p(small(a))),
    lambda rng, a, b, c: number(pt.sqr(a)) + pt.sign(b),
    lambda rng, a, b, c: pt.maximum(a, b),
    lambda rng, a, b, c: (a > b) ^ pt.eq(b, c) | ~(c <= 0),
    lambda rng, a, b, c: small(a).astype(str(rng.choice(DTYPES))),
    lambda rng, a, b, c: pt.clip(a, b, c),
    lambda rng, a, b, c: pt.clip(a, a, b),
    lambda rng, a, b, c: pt.clip(a, b, a),
    lambda rng, a, b, c: pt.switch(a, b, c),
    lambda rng, a, b, c: pt.switch(a[0] > 0, b, c),
    lambda rng, a, b, c: pt.second(a, b.sum()),
    lambda rng, a, b, c: pt.stack([a, b, c]).sum(axis=0),
    lambda rng, a, b, c: pt.stack([a, b]).prod(axis=0),
    lambda rng, a, b, c: pt.stack([a, b], axis=1).max(axis=1),
    lambda rng, a, b, c: pt.stack([a.any(), b.all(), c.min(), a.mean()]),
    lambda rng, a, b, c: pt.stack([a[0], a[2], b[1], b[3]]),
    lambda rng, a, b, c: number(a).cumsum(),
    lambda rng, a, b, c: pt.outer(a, b) @ c,
    lambda rng, a, b, c: pt.dot(a, b) + number(c),
    lambda rng, a, b, c: a[::-1],
    lambda rng, a, b, c: a[rng.integers(-N, N, N)],
    lambda rng, a, b, c: a[place(b)],
    lambda rng, a, b, c: pt.stack([a, b, c, a])[place(b[0]), place(c)],
    lambda rng, a, b, c: pt.stack([a, b, c, a])[:, place(b[0])],
    lambda rng, a, b, c: pt.concatenate([a[:1], b[1:]]),
    lambda rng, a, b, c: pt.concatenate([a, b]).reshape((N, 2))[:, 1],
    lambda rng, a, b, c: a[:2].repeat(2),
    lambda rng, a, b, c: pt.sort(a),
    lambda rng, a, b, c: (number(a) + b)[1:].set(b[:-1]),
    lambda rng, a, b, c: (number(a) + b)[rng.permutation(N)[:2]].set(b[0]),
    lambda rng, a, b, c: pt.zeros(N)[rng.integers(N, size=N)].inc(b),
    lambda rng, a, b, c: a.astype("float64")[place(c)].inc(b),
    lambda rng, a, b, c: small(a).astype("int32")[rng.integers(N, size=N)].inc(b > c),
    lambda rng, a, b, c: a.astype("float64")[np.array([True, False, True, True])].inc(b[1:]),
]


def random_graph(seed, depth=5):
    """Return the results of `depth` operations, each on the inputs, constants or earlier ones."""
    rng = np.random.default_rng(seed)
    constants = [pt.constant(rng.integers(3, size=N).astype(rng.choice(DTYPES))) for _ in range(2)]
    made = []
    while len(made) < depth:
        drawn = INPUTS + constants + 2 * made
        operands = [drawn[k] for k in rng.integers(len(drawn), size=3)]
        try:
            made.append(OPERATIONS[rng.integers(len(OPERATIONS))](rng, *operands))
        except TypeError:  # PyTensor does not define it for these types
            continue
    return made


def disagreements(outputs, evaluate, seed, rewrite=list):
    """Return the outputs for which `evaluate`, at one point, differs from the batched rules."""
    rng = np.random.default_rng(seed)
    # Quarters are exact in every precision, so ties fall the same way on both sides.
    values = [(rng.integers(-8, 9, (N, N)) / 4).astype(each.dtype) for each in INPUTS[:3]]
    values.append(rng.random((N, N)) < 0.5)
    function = BatchedFunction(INPUTS, rewrite(outputs), [each[0] for each in values])
    expected = zip(*(evaluate(*point) for point in zip(*values, strict=True)), strict=True)
    found = function(N, *values)
    assert rewrite is not list or not function.is_compiled  # a rewrite may make a boolean sum
    triples = zip(outputs, found, expected, strict=True)
    return [output for output, a, b in triples if not np.allclose(a, b, rtol=1e-5, atol=1e-6)]
