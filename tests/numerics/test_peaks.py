import numpy as np

from exactbayes.models.numerics.peaks import climb, find_peaks, scan_peaks


def two_wells(x):
    return -1e4 * (x**2 - 1) ** 2 + x


def test_every_method_finds_both_peaks_once():
    def slope(x):
        return two_wells(x[0]), -4e4 * x * (x**2 - 1) + 1

    climbed = []
    for start in np.array([[1.2], [0.8], [-1.2]]):
        climbed += climb(slope, start, np.full(1, 0.1), climbed)
    found = find_peaks(lambda x: two_wells(x[:, 0]), [[-1.2], [0.8], [1.2]])
    places, _, heights = scan_peaks(two_wells, np.zeros(1))
    for peaks in (climbed, found):
        np.testing.assert_allclose([peak.location[0] for peak in peaks], [1, -1], atol=1e-3)
        np.testing.assert_allclose([peak.height for peak in peaks], [1, -1], atol=1e-2)
    np.testing.assert_allclose([places, heights], [[1, -1], [1, -1]], atol=1e-2)
