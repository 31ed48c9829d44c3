"""Tests of a null hypothesis against a slab, for a mean, a proportion or a correlation."""

from exactbayes.models.point_null.base import PointNullTest
from exactbayes.models.point_null.correlation import CorrelationTest
from exactbayes.models.point_null.exact import Decision, PointNullExact
from exactbayes.models.point_null.jzs import t_test_log_bf10
from exactbayes.models.point_null.normal_mean import NormalMeanTest
from exactbayes.models.point_null.proportion import ProportionTest
from exactbayes.models.point_null.t_test import TTest
from exactbayes.models.point_null.two_samples import TwoSampleExact

__all__ = [
    "CorrelationTest",
    "Decision",
    "NormalMeanTest",
    "PointNullExact",
    "PointNullTest",
    "ProportionTest",
    "TTest",
    "TwoSampleExact",
    "t_test_log_bf10",
]
