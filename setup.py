from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="jaxrobust",
    version="0.1.0",
    description="Import, harden and honestly evaluate adversarially trained image classifiers in JAX",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=[*find_packages(include=["jaxrobust*", "checkpoints_convert*"]), "jaxrobust_experiments"],
    package_dir={"jaxrobust_experiments": "experiments"},
    package_data={"": ["py.typed", "*.toml", "*.json", "*.txt", "*.csv"]},
    entry_points={"console_scripts": ["jaxrobust = jaxrobust_experiments.cli:main"]},
    install_requires=[
        "absl-py>=2.1",
        "flax>=0.12.8",
        "jax>=0.10.2",
        "numpy>=2.0",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12",
        "scipy>=1.14",
        "tabulate>=0.9",
        "tqdm>=4.66",
    ],
    extras_require={
        "test": ["chex>=0.1.90", "hypothesis>=6.100", "pytest>=8", "pytest-xdist>=3.5"],
        "oracle": ["torch>=2.10"],
        "lint": ["mypy>=1.15", "ruff>=0.11", "types-tabulate", "types-tqdm"],
    },
)
