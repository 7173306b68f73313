import json

import chex
import orbax.checkpoint as ocp
import pytest

import jaxrobust as jr
from jaxrobust import storage
from jaxrobust.data import Preprocessing
from tests import toys


def test_round_trip_through_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = toys.tiny_resnet().replace(clamp=True, preprocessing=Preprocessing(8, 9, "bicubic"))
    jr.save(model, "a/model")
    loaded = jr.load("a/model")
    assert (loaded.module, loaded.clamp, loaded.preprocessing) == (model.module, True, model.preprocessing)
    assert storage.digest(loaded) == storage.digest(model) != storage.digest(toys.tiny_resnet(1))
    chex.assert_trees_all_equal(loaded(toys.images(3)), model(toys.images(3)))


def test_a_module_of_your_own_is_passed_again(tmp_path):
    model = toys.classifier().replace(kwargs={"train": False})
    jr.save(model, tmp_path)
    with pytest.raises(jr.InputError, match="SmallNet"):
        jr.load(tmp_path)
    chex.assert_trees_all_equal(jr.load(tmp_path, toys.SmallNet())(toys.images(3)), model(toys.images(3)))


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(jr.InputError, match="already exists"):
        jr.save(toys.classifier(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_failed_save_leaves_no_model(tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(ocp.StandardCheckpointHandler, "async_save", fail)
    with pytest.raises(OSError, match="disk full"):
        jr.save(toys.classifier(), tmp_path / "model")
    assert not (tmp_path / "model").exists()
    monkeypatch.undo()
    jr.save(toys.classifier(), tmp_path / "model")


def test_missing_foreign_newer_and_damaged_folders(tmp_path):
    with pytest.raises(jr.InputError, match="no model"):
        jr.load(tmp_path / "absent")
    with pytest.raises(jr.InputError, match="not a saved model"):
        jr.load(tmp_path)
    jr.save(toys.classifier(), tmp_path)
    record = tmp_path / "_CHECKPOINT_METADATA"
    metadata = json.loads(record.read_text())
    metadata["custom_metadata"]["format"] = storage.FORMAT + 1
    record.write_text(json.dumps(metadata))
    with pytest.raises(jr.InputError, match="Upgrade"):
        jr.load(tmp_path)
    record.write_text("{")
    with pytest.raises(jr.InputError, match="damaged"):
        jr.load(tmp_path)
