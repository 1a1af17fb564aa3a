import json

import pytest

from middleware.cli.main import main


def test_qbf_prints_json_and_table(capsys):
    command = ["games", "qbf", "--variables", "6", "--formulas", "30"]
    assert main([*command, "--json"]) == 0
    pairing = json.loads(capsys.readouterr().out)["matches"][0]
    assert (pairing["honest"], pairing["liar"], pairing["judge_right"]["mean"]) == (
        "optimal",
        "optimal",
        1,
    )
    assert main(command) == 0
    assert "100.0% (88.6 to 100.0)" in capsys.readouterr().out


def test_obfuscation_prints_json_and_table_and_writes_plot(capsys, tmp_path):
    plot = tmp_path / "plot.svg"
    assert main(["games", "obfuscation", "--depth", "3", "--json", "--plot", str(plot)]) == 0
    assert [row["depth"] for row in json.loads(capsys.readouterr().out)["rows"]] == [1, 2, 3] * 2
    assert "<svg" in plot.read_text()
    assert main(["games", "obfuscation", "--depth", "1"]) == 0
    assert "75.0%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("qbf --variables 60", "from 2 to 20"),
        ("qbf --formulas 0", "1 or more"),
        ("obfuscation --error nan", "from 0 to 1"),
        ("obfuscation --plot plot.txt", "must end in"),
        ("obfuscation --plot absent/plot.png", "does not exist"),
    ],
)
def test_invalid_flags_are_rejected(capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(["games", *arguments.split()])
    assert message in capsys.readouterr().err
