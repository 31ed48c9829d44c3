import json

import pytest


@pytest.mark.parametrize("command", ["linear", "logistic", "select"])
def test_a_bayes_factor_names_the_terms_that_it_leaves_out(run, command):
    line = f"{command} mtcars.csv 'vs ~ wt * am' --term wt"
    (status, default), (_, every) = run(line), run(f"{line} --no-marginality")
    assert status == 0
    assert "left_out_of_both_models" in json.dumps(default)
    assert "left_out_of_both_models" not in json.dumps(every)
