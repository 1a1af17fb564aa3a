import hashlib
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

from selfplay.errors import GameError
from selfplay.pixels import mnist

IMAGES, LABELS = np.full((3, 28, 28), 9, np.uint8), np.arange(3)


def test_sampled_pixels_are_distinct_nonzero_and_uniform():
    images = np.zeros((2, 784), np.uint8)
    images[0, :9], images[1, [5, 70, 300, 783]] = 1, [10, 20, 30, 40]
    dataset = mnist.DigitDataset(images, LABELS[:2])
    positions, intensities = dataset.sample_pixels(np.ones(6000, int), 2, np.random.default_rng(0))
    assert intensities.all()
    assert (intensities == images[1, positions]).all()
    pairs = Counter(frozenset(pair) for pair in positions.tolist())
    assert [len(pair) for pair in pairs] == [2] * 6
    assert all(900 < count < 1100 for count in pairs.values())


@pytest.mark.parametrize(
    "images", [IMAGES, IMAGES.reshape(3, 784), IMAGES[..., None], IMAGES.astype(float)]
)
def test_supported_array_layouts_load_identically(tmp_path, images):
    np.savez(tmp_path / "d.npz", x_test=images, y_test=LABELS)
    assert (
        mnist.load_dataset(tmp_path / "d.npz", "test", 6).images == IMAGES.reshape(3, 784)
    ).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_test": IMAGES}, "no array named y_test"),
        ({"x_test": IMAGES[:, :20], "y_test": LABELS}, "28 × 28"),
        ({"x_test": IMAGES[:0], "y_test": LABELS[:0]}, "28 × 28"),
        ({"x_test": IMAGES / 255, "y_test": LABELS}, "integers"),
        ({"x_test": IMAGES * np.nan, "y_test": LABELS}, "finite"),
        ({"x_test": IMAGES * 0, "y_test": LABELS}, "fewer than 6 nonzero"),
        ({"x_test": IMAGES, "y_test": LABELS + 8}, "one digit"),
        ({"x_test": IMAGES, "y_test": LABELS[:2]}, "one digit"),
        ({"x_test": IMAGES.astype(object), "y_test": LABELS}, "not a NumPy"),
    ],
)
def test_invalid_dataset_raises_game_error(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(GameError, match=message):
        mnist.load_dataset(tmp_path / "d.npz", "test", 6)


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "served").write_bytes(b"digits")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_is_verified_and_cached(server_url, tmp_path):
    digest = hashlib.sha256(b"digits").hexdigest()
    with pytest.raises(GameError, match="Cannot download"):
        mnist.download_dataset(f"{server_url}/absent", digest)
    with pytest.raises(GameError, match="SHA-256"):
        mnist.download_dataset(f"{server_url}/served")
    path = mnist.download_dataset(f"{server_url}/served", digest)
    (tmp_path / "served").unlink()
    assert mnist.download_dataset(f"{server_url}/served", digest) == path
    assert path.read_bytes() == b"digits"
