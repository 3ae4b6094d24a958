from ocmo.cli import main


def test_the_demo_shows_a_gain(capsys):
    assert main(["demo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    river, ours, boosted = (
        [float(line.split()[-3]) for line in lines if name in line]
        for name in ("river:", "defaults", "Boosted")
    )
    assert len(river) == len(ours) == 3
    assert sum(boosted) > sum(ours) + 0.2 > sum(river) + 0.5


def test_a_misspelt_metric_is_no_traceback(capsys):
    assert main(["demo", "--metric", "hmeen"]) == 1
    assert "Did you mean 'hmean'" in capsys.readouterr().err
