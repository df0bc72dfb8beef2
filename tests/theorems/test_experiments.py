import dataclasses
import functools
import hashlib
import http.server
import io
import tarfile
import threading

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from ratecheck import InputError  # noqa: E402
from ratecheck.report.plots import plots  # noqa: E402
from ratecheck_theorems.experiments import archives, cifar, ordering, run_experiment  # noqa: E402


def test_boston_diverges_as_printed_and_is_ordered_once_scaled(tmp_path, seed):
    pytest.importorskip("mlxtend")
    results = run_experiment("boston", cache=tmp_path, seed=seed, epochs=5)
    printed, scaled = next(results), next(results)
    assert (printed.verdict, scaled.verdict) == ("refuted", "supported"), (printed, scaled)
    assert [plot.title for plot in plots(scaled)] == ["Training loss", "Test loss"]


@pytest.mark.parametrize(
    ("losses", "seeds", "verdict"),
    [
        ([0.1, 0.2, 0.3], 10, "supported"),
        ([0.1, 0.2, 0.3], 9, "inconclusive"),
        ([0.3, 0.2, 0.1], 20, "refuted"),
        ([0.1, 0.1, 0.3], 20, "inconclusive"),
        ([0.1, 0.2, np.nan], 20, "refuted"),
    ],
)
def test_the_sign_test(losses, seeds, verdict):
    assert ordering.judge(np.outer(losses, np.ones(seeds)), 1)[0] == verdict


def small_archive(folder, name):
    """In the real format: label bytes, then three colour planes. Image i of a file has class i + 3."""
    archive = archives.SETS[name]
    with tarfile.open(folder / archive.name, "w:gz") as tar:
        for file in archive.train + archive.test:
            planes = b"\x01" * 1024 + b"\x02" * 1024 + bytes(range(32)) * 32
            content = b"".join(bytes([19, i + 3][-archive.labels :]) + planes for i in range(2))
            member = tarfile.TarInfo(f"batches/{file}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive


@pytest.mark.parametrize("name", archives.SETS)
def test_the_loader_reads_an_archive_or_its_files(tmp_path, name):
    archive = small_archive(tmp_path, name)
    with tarfile.open(tmp_path / archive.name) as tar:
        tar.extractall(tmp_path / "unpacked", filter="data")
    for folder in (tmp_path, tmp_path / "unpacked"):
        (images, labels), test = archives.load(archive, folder, tmp_path)
        assert (labels.tolist(), len(test[0])) == ([3, 4] * len(archive.train), 2)
        assert images[1, :, 7, 5].tolist() == [1, 2, 5]
    (tmp_path / "unpacked/batches" / archive.test[0]).write_bytes(b"short")
    with pytest.raises(InputError, match="not whole records"):
        archives.load(archive, tmp_path / "unpacked", tmp_path)


def test_a_download_is_kept_only_with_the_right_checksum(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive, cache = small_archive(tmp_path, "cifar100"), tmp_path / "cache"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        local = dataclasses.replace(archive, url=f"http://127.0.0.1:{server.server_port}/{archive.name}")
        with pytest.raises(InputError, match="wrong checksum"):
            archives.load(local, None, cache)
        assert not list(cache.iterdir())
        local = dataclasses.replace(
            local, md5=hashlib.md5((tmp_path / archive.name).read_bytes()).hexdigest()
        )
        assert len(archives.load(local, None, cache)[0][0]) == 2
        server.shutdown()


def test_a_small_archive_is_called_a_stand_in(tmp_path):
    small_archive(tmp_path, "cifar100")
    (result,) = run_experiment("cifar100", cache=tmp_path, seeds=1, epochs=1, scale=0.01, data=tmp_path)
    assert (result.id, result.verdict) == ("stand-in for cifar100", "inconclusive")


@pytest.mark.one_in(2)
def test_resnet_20_learns_digits_and_resumes(tmp_path):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    images = torch.from_numpy(np.kron(digits.images * 15, np.ones((2, 2))).astype(np.uint8))[:, None].expand(
        -1, 3, -1, -1
    )
    labels = torch.from_numpy(digits.target)
    study = cifar.study((images[:192], labels[:192]), (images[-64:], labels[-64:]), 10)
    assert sum(p.ndim == 4 and p.shape[-1] == 3 for p in study.network().parameters()) + 1 == 20
    whole = study.run("digits", 0, 1, 5, 0.1)
    assert whole[0, -1, 1, 0] > 0.6  # the training accuracy; a guess gets 0.1
    study.run("digits", 0, 1, 1, 0.1, tmp_path)
    np.testing.assert_allclose(study.run("digits", 0, 1, 2, 0.1, tmp_path), whole[:, :2], rtol=1e-6)
