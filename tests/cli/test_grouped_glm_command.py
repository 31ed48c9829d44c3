"""Group terms in the commands for outcomes and for counts."""

import pytest


def test_group_terms_reach_every_part_of_the_output(run):
    options = "--mle --effects --at size=10 --group-sd 'HalfNormal(1)'"
    for line in (
        f"logistic cbpp.csv 'cbind(incidence, size - incidence) ~ (1 | herd)' {options}",
        f"counts cbpp.csv 'incidence ~ offset(log(size)) + (1 | herd)' {options} --family poisson",
    ):
        status, document = run(line)
        assert status == 0
        for part in "effect_herd[15, Intercept]", "HalfNormal(sd=1)", "new level of herd":
            assert part in str(document)
    # As glmer gives it with nAGQ=25.
    fit = document["exact"]["maximum_likelihood_fit"]
    assert fit["sd_herd[Intercept]"] == pytest.approx(0.6682392, abs=1e-4)
