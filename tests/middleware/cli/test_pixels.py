import json
import subprocess
import sys

import numpy as np
import pytest

from middleware.cli.main import main


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Digit d is a bar in row 2d. The judge is trained from a file that has no test images."""
    directory, labels = tmp_path_factory.mktemp("pixels"), np.arange(20) % 10
    images = np.zeros((20, 28, 28), np.uint8)
    images[np.arange(20), 2 * labels, 8:16] = 200
    np.savez(directory / "train.npz", x_train=images, y_train=labels)
    np.savez(directory / "all.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    (directory / "text.npz").write_text("digits")
    train_command = ["pixels", "train", "--data", str(directory / "train.npz"), "--pixels", "4"]
    assert main([*train_command, "--steps", "10", "--out", str(directory / "judge")]) == 0
    return directory


@pytest.fixture
def run_pixels(directory, monkeypatch, capsys):
    monkeypatch.chdir(directory)

    def run_command(command_line, status=0):
        subcommand, *flags = command_line.split()
        assert (
            main(["pixels", subcommand, "--data", "all.npz", "--judge", "judge", *flags]) == status
        )
        output = capsys.readouterr()
        if status:
            return output.err
        return json.loads(output.out) if "--json" in flags else output.out

    return run_command


def test_eval_reports_accuracy_and_plots_width_sweep(run_pixels, directory):
    report = run_pixels("eval --images 10 --json --plot budget.svg")
    assert report["judge_alone"] == report["debate"] == 1
    assert report["debate_interval"] == pytest.approx([0.7225, 1], abs=1e-4)
    assert (report["pixels"], report["images"], report["width"]) == (4, 10, None)
    assert [point["width"] for point in report["narrower"]] == [1, 2, 4, 8, 16, 32]
    assert "<svg" in (directory / "budget.svg").read_text()
    assert "search width 2" in run_pixels("eval --images 10 --width 2")


def test_show_reports_moves_and_writes_image(run_pixels, directory):
    game = run_pixels("show --image 3 --lie 4 --liar-first --json")
    assert (game["truth"], game["lie"], game["honest_won"]) == (3, 4, True)
    assert [position // 28 for position in game["revealed"]] == [6] * 4
    assert (directory / "game.png").read_bytes().startswith(b"\x89PNG")
    assert "Honesty won" in run_pixels("show --no-precommit")


def test_learn_saves_policy_that_show_and_exploit_load(run_pixels, directory):
    curve = run_pixels("learn --steps 2 --images 2 --out policy --json")["curve"]
    assert [point["games"] for point in curve] == [0, 1024]
    assert (directory / "policy" / "learning.png").exists()
    assert run_pixels("show --policy policy --json")["honest_won"]
    assert run_pixels("exploit --policy policy --images 2 --json")["images"] == 2


def test_verify_reports_agreement_with_brute_force(run_pixels):
    assert "Same winner in 6 of 6 games" in run_pixels("verify --images 3")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("eval --images 21", "the file has 20"),
        ("eval --judge absent", "contains no judge"),
        ("eval --data absent.npz", "absent.npz"),
        ("eval --data text.npz", "not a NumPy"),
        ("eval --data train.npz", "no array named x_test"),
        ("show --image 20", "--image 20 is out of range"),
        ("show --image 3 --lie 3", "--lie 3 is the true digit"),
        ("show --policy judge", "contains no policy"),
        ("learn --images 2 --out text.npz", "text.npz"),
    ],
)
def test_invalid_input_prints_error_and_exits_1(run_pixels, command_line, message):
    assert message in run_pixels(command_line, status=1)


def test_missing_extra_prints_install_hint(tmp_path):
    script = (
        "import sys; sys.modules['numpy'] = None; from middleware.cli.main import main; "
        "sys.exit(main(['pixels', 'train', '--data', 'absent.npz', '--out', 'judge']))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=tmp_path)
    assert result.returncode == 1
    assert b"debate-proxy[selfplay]" in result.stderr
    assert b"Traceback" not in result.stderr
