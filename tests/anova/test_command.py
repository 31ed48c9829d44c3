import json

import pytest

from exactbayes.cli.main import main
from exactbayes.models import Anova
from tests.data import example


def test_long_and_wide_files_give_the_library_s_answer(tmp_path, capsys):
    oats = example("oats").assign(plot=lambda d: d["B"] + d["V"])
    wide = oats.pivot(index=["B", "V"], columns="N", values="Y").add_prefix("n")
    oats.to_csv(tmp_path / "long.csv", index=False)
    wide.to_csv(tmp_path / "wide.csv")
    exact = Anova.from_formula("Y ~ V * N + plot", oats, random="plot").exact()
    layouts = {"long": ["--subject", "plot"], "wide": ["--within", "N", "--wide", *wide.columns]}
    for name, options in layouts.items():
        asked = ["--means", "V", "--means", "V:N", "--pairwise", "V", "--json", "--exact-only"]
        assert main(["anova", str(tmp_path / f"{name}.csv"), "Y ~ V * N", *options, *asked]) == 0
        found = json.loads(capsys.readouterr().out)["exact"]
        assert found["effects"]["N"] == pytest.approx(exact.effects.loc["N"].to_dict())
        victory = exact.means("V").loc["Victory"].to_dict()
        assert found["model_averaged_means"]["V: Victory"] == pytest.approx(victory, rel=1e-5)
        assert len(found["pairwise_differences"]) == 3
