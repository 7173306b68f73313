"""Data sources, preprocessing and shifts."""

from jaxrobust.data.dataset import Dataset
from jaxrobust.data.loading import from_arrays, load_data
from jaxrobust.data.preprocessing import Preprocessing

__all__ = ["Dataset", "Preprocessing", "from_arrays", "load_data"]
