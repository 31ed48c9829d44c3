"""Bayes factors in 30-digit arithmetic, by formulas that the library does not use."""

import mpmath as mp

DIGITS = 30


def _integrate(function, points, lower=-mp.inf, upper=mp.inf):
    """Integrate a positive function of any size; mpmath's own tolerance is absolute."""
    inside = sorted({mp.mpf(point) for point in points if lower < point < upper})
    inside = inside or [(lower + upper) / 2]
    height = max(function(point) for point in inside)
    return height * mp.quad(lambda x: function(x) / height, [lower, *inside, upper])


def _around(centre, width, steps=(0, 2, 5, 12)):
    return [centre + sign * step * width for step in steps for sign in (-1, 1)]


@mp.workdps(DIGITS)
def jzs(t, df, size, scale):
    """Rouder's integral over the log of the slab's variance g."""
    t, df, scale = mp.mpf(t), mp.mpf(df), mp.mpf(scale)

    def integrand(log_g):
        g = mp.exp(log_g)
        fit = ((1 + t**2 / (df * (1 + size * g))) / (1 + t**2 / df)) ** (-(df + 1) / 2)
        return fit * scale * mp.exp(-(scale**2) / (2 * g)) / mp.sqrt(2 * mp.pi * g * (1 + size * g))

    first, last = 2 * mp.log(scale) - 6, mp.log(scale**2 + (1 + t**2) / size) + 4
    return float(mp.log(_integrate(integrand, mp.arange(first + 2, last, 3), first, last + 50)))


@mp.workdps(DIGITS)
def normal_slab_t(t, df, size, location, scale, lower, upper):
    """Return the log of ∫ p(t | delta) N(delta; location, scale²) / p(t | 0) between two ends.

    Given the sample sd, the effect integrates out in closed form, which leaves one integral.
    """
    t, df, root = mp.mpf(t), mp.mpf(df), mp.sqrt(size)
    spread = mp.sqrt(1 + size * mp.mpf(scale) ** 2)

    def integrand(log_s):
        s = mp.exp(log_s)
        mean = (location + root * t * s * mp.mpf(scale) ** 2) / spread**2
        mass = normal_mass((lower - mean) * spread / scale, (upper - mean) * spread / scale)
        chi = mp.exp((df + 1) * log_s - df * s**2 / 2)
        return chi * mp.npdf(t * s, location * root, spread) * mass

    left, right = mp.mpf(-30), mp.mpf(10)
    for _ in range(45):  # the integrand has one peak; close in on it
        a, b = left + (right - left) / 3, right - (right - left) / 3
        left, right = (a, right) if integrand(a) < integrand(b) else (left, b)
    points = _around(left, 1 / mp.sqrt(2 * df), (0, 0.1, 0.5, 2, 5, 12))
    total = _integrate(integrand, points, left - 60 / mp.sqrt(df), left + 15 / mp.sqrt(df))
    null = mp.gamma((df + 1) / 2) * (2 / (df + t**2)) ** ((df + 1) / 2) / 2 / mp.sqrt(2 * mp.pi)
    return mp.log(total / null)


def normal_mass(lower, upper):
    return mp.ncdf(-lower) - mp.ncdf(-upper) if lower > 0 else mp.ncdf(upper) - mp.ncdf(lower)


@mp.workdps(DIGITS)
def one_sided_jzs(t, df, size, scale):
    """Return log BF10 for delta > 0: given g, the posterior of delta is a Student t."""
    t, df, scale = mp.mpf(t), mp.mpf(df), mp.mpf(scale)

    def integrand(log_g):
        g = mp.exp(log_g)
        rest = df + t**2 / (1 + size * g)
        fit = (rest / (df + t**2)) ** (-(df + 1) / 2)
        tail = beta_mass((df + 1) / 2, 0.5, 0, rest / (df + t**2)) / 2
        weight = scale * mp.exp(-(scale**2) / (2 * g)) / mp.sqrt(2 * mp.pi * g * (1 + size * g))
        return 2 * fit * weight * (1 - tail if t > 0 else tail)

    first, last = 2 * mp.log(scale) - 6, mp.log(scale**2 + (1 + t**2) / size) + 4
    points = [*mp.arange(first + 2, last, 4), last + 10]
    with mp.workdps(18):
        return float(mp.log(_integrate(integrand, points, first, last + 30)))


@mp.workdps(DIGITS)
def beta_mass(a, b, lower, upper):
    """Return P(lower < X < upper) for X ~ Beta(a, b), from the continued fraction of each tail."""

    def below(a, b, x):
        if x == 0:
            return mp.mpf(0)
        tail = mp.mpf(1)
        for m in range(50 + int(10 * min(a, b) ** 0.5), -1, -1):
            tail = 1 + (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)) / tail
            tail = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / tail
        return x**a * (1 - x) ** b / (a * mp.beta(a, b)) / tail

    a, b, lower, upper = map(mp.mpf, (a, b, lower, upper))
    middle = (a + 1) / (a + b + 2)
    if upper <= middle:
        return below(a, b, upper) - below(a, b, lower)
    if lower >= middle:
        return below(b, a, 1 - lower) - below(b, a, 1 - upper)
    return 1 - below(a, b, lower) - below(b, a, 1 - upper)


@mp.workdps(DIGITS)
def _bayes_factor(test, fit, mass, fit_at_point=1):
    """Combine ∫ f L and ∫ f, each a function of two ends, as the test's hypotheses ask."""

    def mean_fit(regions):
        return mp.fsum(fit(*each) for each in regions) / mp.fsum(mass(*each) for each in regions)

    lower, upper = test.null_interval or (getattr(test, "null", 0),) * 2
    below, above = (test.support[0], lower), (upper, test.support[1])
    sides = {"less": [below], "greater": [above], "two-sided": [below, above]}[test.alternative]
    if lower == upper and test.alternative == "two-sided":
        sides = [test.support]
    null = fit_at_point if lower == upper else mean_fit([(lower, upper)])
    return float(mp.log(mean_fit(sides) / null))


def t_test_with_normal_slab(test):
    t, n, n_other, _ = test.statistic
    size = n if n_other is None else mp.mpf(n * n_other) / (n + n_other)
    location, scale = mp.mpf(test.slab_location), mp.mpf(test.scale)
    return _bayes_factor(
        test,
        lambda *ends: mp.exp(normal_slab_t(t, test.df, size, location, scale, *ends)),
        lambda *ends: normal_mass(*((end - location) / scale for end in ends)),
    )


@mp.workdps(DIGITS + 30)
def normal_mean(test):
    mean, variance = mp.fsum(test.y) / test.y.size, mp.mpf(test.noise_sd) ** 2 / test.y.size
    centre = mp.mpf(test.null if test.slab_mean is None else test.slab_mean)
    slab_sd = mp.mpf(test.slab_sd)
    precision = 1 / variance + 1 / slab_sd**2
    updated = (mean / variance + centre / slab_sd**2) / precision
    whole = mp.npdf(mean, centre, mp.sqrt(variance + slab_sd**2))
    return _bayes_factor(
        test,
        lambda *ends: whole * normal_mass(*((end - updated) * mp.sqrt(precision) for end in ends)),
        lambda *ends: normal_mass(*((end - centre) / slab_sd for end in ends)),
        mp.npdf(mean, test.null, mp.sqrt(variance)),
    )


@mp.workdps(DIGITS)
def proportion(test):
    (a, b), wins, losses = map(mp.mpf, test.slab), test.successes, test.trials - test.successes
    whole = mp.beta(a + wins, b + losses) / mp.beta(a, b)
    return _bayes_factor(
        test,
        lambda *ends: whole * beta_mass(a + wins, b + losses, *ends),
        lambda *ends: beta_mass(a, b, *ends),
        mp.mpf(test.null) ** wins * (1 - mp.mpf(test.null)) ** losses,
    )


@mp.workdps(DIGITS)
def correlation(test):
    """Integrate over rho itself, with mpmath's hypergeometric function."""
    n, r, eta = test.n, mp.tanh(test.statistic.z), mp.mpf(test.eta)

    def likelihood(rho):
        series = mp.hyp2f1(0.5, 0.5, n - 0.5, (1 + rho * r) / 2) if n < 200 else _series(n, rho * r)
        return (1 - rho**2) ** (mp.mpf(n - 1) / 2) * (1 - rho * r) ** (1.5 - n) * series

    def fit(lower, upper):
        peak = mp.atanh(min(max(r * n / (n + 2 * eta), lower), upper))
        width = 1 / (mp.sqrt(n) + n * abs(mp.tanh(peak - mp.atanh(r))))
        points = map(mp.tanh, _around(peak, width, (0, 1, 4, 12, 40)))
        constant = 2 ** (2 * eta - 1) * mp.beta(eta, eta)

        def integrand(rho):
            return likelihood(rho) * (1 - rho**2) ** (eta - 1) if abs(rho) < 1 else 0

        return _integrate(integrand, points, lower, upper) / constant

    return _bayes_factor(
        test,
        fit,
        lambda *ends: beta_mass(eta, eta, *((1 + mp.mpf(end)) / 2 for end in ends)),
        likelihood(mp.mpf(test.null)),
    )


def _series(n, product):
    total = term = mp.mpf(1)
    for k in range(25):
        term *= (k + 0.5) ** 2 / (n - 0.5 + k) / (k + 1) * (1 + product) / 2
        total += term
    return total
