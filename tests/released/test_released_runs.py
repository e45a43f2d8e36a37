"""Runs and exports that earlier releases wrote must open, give what they gave, and train on as they would have."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from released.uses import use
from toys import read_metrics

from lexax import train, zoo
from lexax.zoo.formats.run_folder import FORMAT_VERSION


def listing(version):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as tar:
        return json.load(tar.extractfile("./about.json"))


ABOUT = {version: listing(version) for version in range(1, FORMAT_VERSION + 1)}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for version in ABOUT:
        with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as tar:
            tar.extractall(folder / str(version), filter="data")
    return folder


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in ABOUT for name in ABOUT[version]])
def test_it_opens_and_resumes(version, name, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked / str(version))
    about = ABOUT[version][name]
    for path in Path(name), *Path().glob(f"{name}.*"):
        np.testing.assert_allclose(np.ravel(use(zoo.load(path))), about["output"], rtol=1e-3, atol=1e-5)
    train.fit(name, about["data"], name, steps=4, log_every=1, **about["settings"])
    np.testing.assert_allclose([line["loss"] for line in read_metrics(Path(name))], about["losses"], rtol=1e-3)
