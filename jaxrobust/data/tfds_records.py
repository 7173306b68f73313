"""Random access to the records of a TFDS data set, preparing it first if TensorFlow is installed."""

import importlib.util
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.core.utils import gcs_utils

from jaxrobust.errors import InputError

Record = Callable[[int], bytes]
# A TFRecord is an 8-byte length and its 4-byte checksum, then the data and its checksum.
_BEFORE, _AFTER = 12, 4


def prepared_builder(name: str) -> Any:
    """Prepared data is opened from its own files, so any version of it will do."""
    data_dir = os.environ.get("TFDS_DATA_DIR")  # TFDS itself reads it only once, on import.
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except tfds.core.DatasetNotFoundError:
        pass
    # A new builder asks Google Cloud Storage for metadata, and TFDS has no public switch against that.
    with tfds.core.utils.temporary_assignment(gcs_utils, "_is_gcs_disabled", True):
        try:
            builder = tfds.builder(name, data_dir=data_dir)
        except (tfds.core.DatasetNotFoundError, ValueError, AssertionError) as error:
            raise InputError("TFDS has no data set of this name, configuration and version. Check them.") from error
        _need_tensorflow(f"It is not prepared in {builder.data_dir_root} (set by TFDS_DATA_DIR). Preparing it")
        try:
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(file_format="array_record", download_config=config)
        except (AssertionError, tfds.download.DownloadError) as error:
            raise InputError(f"TFDS could not prepare it. {error}") from error
    return builder


def records(builder: Any, split: str) -> Record:
    """From a position in the stored order to a serialised example."""
    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        _need_tensorflow("It is stored as TFRecord. Reading that")
        return _tfrecords(builder.info.splits[split].filepaths)
    source = builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
    lock = threading.Lock()

    def record(position: int) -> bytes:
        try:
            with lock:
                return source[position]
        except (RuntimeError, IndexError) as error:
            raise _damaged(error) from error

    return record


def _damaged(error: Exception) -> InputError:
    return InputError(f"A prepared file is missing or damaged ({error}). Delete its folder and prepare it again.")


def _need_tensorflow(task: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(f'{task} needs TensorFlow: in a clone of jaxrobust, run pip install ".[tfds-prepare]".')


def _tfrecords(shards: list[Any]) -> Record:
    """TFRecord has no index, so one pass finds where each record lies and verifies its checksum."""
    import tensorflow as tf

    places = []
    try:
        with tf.device("CPU"):
            for shard, path in enumerate(shards):
                start = _BEFORE
                for data in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
                    places.append((shard, start, len(data)))
                    start += len(data) + _AFTER + _BEFORE
    except tf.errors.OpError as error:
        raise _damaged(error) from error
    index = np.array(places)

    def record(position: int) -> bytes:
        shard, start, size = index[position].tolist()
        with shards[shard].open("rb") as file:
            file.seek(start)
            return file.read(size)

    return record
