"""Which layout a path has."""

from pathlib import Path

from jaxrobust.data import arrays, cifar, corrupted, folders
from jaxrobust.data.classes import is_index
from jaxrobust.data.source import SPLITS, Source, blaming, pick_split, refuse_split, standard_split
from jaxrobust.errors import InputError


def open_path(path: Path, split: str | None, classes: int | None, read_torch: arrays.TorchReader | None) -> Source:
    if path.is_dir():
        return _open_folder(path, split, classes)
    if not path.exists():
        raise InputError("There is no such file or folder. Check the path; for a TFDS data set, write tfds:NAME.")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return arrays.open_npz(path, split)
    if suffix == ".npy" and path.stem in corrupted.NAMES:
        return corrupted.open_stacked({path.stem: path}, split)
    if suffix == ".npy":
        return arrays.open_npy(path, split)
    if path.name.lower().endswith((".pt", ".pth", ".pth.tar")):
        return arrays.open_torch(path, split, read_torch)
    if suffix not in (".csv", ".tsv") and not folders.is_photo(path.name):
        raise InputError(
            "This kind of file is not read. Pass .npz, .npy, .pt, .csv, an image or a folder. "
            "Unpack an archive first; for a CIFAR batch, pass its folder."
        )
    refuse_split(split)
    return folders.open_photo(path) if folders.is_photo(path.name) else folders.open_table(path, classes)


def _open_folder(folder: Path, split: str | None, classes: int | None) -> Source:
    children, files = folders.listing(folder)
    if "images.npy" in files:
        return arrays.open_npy(folder / "images.npy", split)
    if stacked := corrupted.stacked_files(folder):
        return corrupted.open_stacked(stacked, split)
    if cifar.splits(folder):
        return cifar.open_cifar(folder, split)
    if table := next((name for name in files if name.lower() == "labels.csv"), None):
        refuse_split(split)
        return folders.open_table(folder / table, classes)
    if corruptions := corrupted.severity_folders(folder):
        name, severity = corrupted.parse(split, corruptions)
        return folders.open_folder(corruptions[name] / str(severity), classes)
    if not any(map(folders.is_photo, files)) and (inner := _inner_folder(folder, children, split)):
        child, split = inner
        with blaming(child):
            return _open_folder(folder / child, split, classes)
    refuse_split(split)
    return folders.open_folder(folder, classes)


def _inner_folder(folder: Path, children: list[str], split: str | None) -> tuple[str, str | None] | None:
    """The subfolder that holds the data, if subfolders are not classes, and the split still to be picked."""
    downloads = [name for name in children if name in cifar.FOLDERS]
    if len(downloads) > 1:
        raise InputError(f"The folder holds {' and '.join(downloads)}. Pass one of them.")
    if downloads:
        return downloads[0], split
    splits = [name for name in children if standard_split(name) in SPLITS]
    # "train" among other names is the vehicle.
    if splits and (splits != ["train"] or len(children) == 1):
        return _pick_folder(folder, splits, split), None
    if len(children) == 1 and not is_index(children[0]) and not (folder / children[0]).is_symlink():
        is_class = any(map(folders.is_photo, folders.listing(folder / children[0])[1]))
        if not is_class or children[0].lower() == "images":
            return children[0], split
    return None


def _pick_folder(folder: Path, splits: list[str], split: str | None) -> str:
    """ImageNet's test images lie loose, with no labels: by default, splits with class folders come first."""
    labelled = [name for name in splits if name.lower() != "train" and folders.listing(folder / name)[0]]
    return pick_split(labelled if labelled and split is None else splits, split)
