"""`hf:` sources, against a stand-in for the hub's client."""

import sys

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import errors

from checkpoints_convert.reading import read_weights
from jaxrobust.errors import InputError


@pytest.fixture
def serve(monkeypatch, tmp_path):
    def serve(files, failure=None, listing_failure=None):
        def download(repo, name):
            assert repo == "lab/net"
            if name not in files:
                raise failure or errors.EntryNotFoundError(name)
            path = tmp_path / name
            path.parent.mkdir(exist_ok=True)
            safetensors.numpy.save_file({"fc.weight": np.eye(2)}, path)
            return str(path)

        def list_files(repo):
            if listing_failure:
                raise listing_failure
            return files

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub, "list_repo_files", list_files)

    return serve


@pytest.mark.parametrize(
    ("source", "files", "taken"),
    [
        ("hf:lab/net", ["pytorch_model.bin", "model.safetensors"], "model.safetensors"),
        ("hf:lab/net", ["README.md", "robust.ckpt"], "robust.ckpt"),
        ("hf:lab/net/runs/b.pt", ["model.safetensors", "runs/b.pt"], "runs/b.pt"),
    ],
)
def test_file_choice(serve, tmp_path, source, files, taken):
    serve(files)
    assert read_weights(source).path == tmp_path / taken


def test_a_cached_file_is_found_offline(serve):
    serve(["pytorch_model.bin"], errors.LocalEntryNotFoundError(""), errors.OfflineModeIsEnabled())
    assert read_weights("hf:lab/net").path.name == "pytorch_model.bin"


@pytest.mark.parametrize(
    ("source", "hub", "message"),
    [
        ("hf:lab/net", (["a.pt", "b.ckpt", "README.md"],), r"hf:lab/net/FILE: a\.pt, b\.ckpt$"),
        ("hf:lab/net", (["README.md"],), "no file with a checkpoint's suffix"),
        ("hf:lab/net/absent.pt", ([],), "no such file"),
        ("hf:lab/net/a.pt", ([], errors.LocalEntryNotFoundError("")), "not in the cache"),
        ("hf:lab/net", ([], None, errors.OfflineModeIsEnabled()), "HF_HUB_OFFLINE"),
        ("hf:lab/net", ([], None, TimeoutError("slow")), "TimeoutError: slow"),
        ("hf:net", ([],), "hf:OWNER/NAME"),
    ],
)
def test_failures_are_explained(serve, source, hub, message):
    serve(*hub)
    with pytest.raises(InputError, match=message):
        read_weights(source)


def test_a_missing_client_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="pip install huggingface_hub"):
        read_weights("hf:lab/net")
