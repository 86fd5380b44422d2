"""A fitted scikit-learn model on disk, in skops's format, which needs no pickle."""

import logging
import re
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.exceptions import InconsistentVersionWarning

from tilenas.core.formats import FORMAT_VERSIONS, migrate
from tilenas.utils.errors import InputError
from tilenas.utils.files import atomic_write_path

MODEL_FILE = "model.skops"
_STORED_VERSION = re.compile(rb'"_sklearn_version".{0,300}?\\"([\w.]+)\\"', re.DOTALL)
logger = logging.getLogger("tilenas")


@dataclass(frozen=True)
class StoredModel:
    """The content of a model file. The fields are its keys.

    Attributes:
        shape: That of one design.
        calibration: Turns margins into probabilities, where `estimator` gives none.
        shares: A classifier's class priors.
        basis: Where `estimator` is a list of single-output regressors, the (regressors + 1, outputs) matrix
            that maps their predictions and a constant 1 to the outputs.
    """

    shape: tuple[int, ...]
    estimator: Any
    calibration: Any
    shares: np.ndarray | None
    basis: np.ndarray | None = None

    def save(self, path: Path) -> None:
        import skops.io

        content = {"version": FORMAT_VERSIONS["model"], **vars(self)}
        with atomic_write_path(path) as temporary_path:
            skops.io.dump(content, temporary_path, compression=zipfile.ZIP_DEFLATED, compresslevel=1)

    @classmethod
    def load(cls, path: Path, trusted_types: list[str]) -> Self:
        """Read `path`. Messages name the scikit-learn version where it differs from the installed one."""
        import skops.io

        stored_version = version = sklearn.__version__
        try:
            with zipfile.ZipFile(path) as archive:
                if match := _STORED_VERSION.search(archive.read("schema.json")):
                    stored_version = match[1].decode()
            with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
                content = skops.io.load(path, trusted=trusted_types)
        except (TypeError, KeyError, ValueError, AttributeError, ImportError, zipfile.BadZipFile) as error:
            cause = str(error).partition("\n")[0]
            if stored_version == version:
                raise InputError(f"{path} cannot be opened safely: {cause}") from error
            raise InputError(
                f"{path} was stored with scikit-learn {stored_version}, and version {version} cannot open it "
                f"({cause}); install scikit-learn=={stored_version}, or train again"
            ) from error
        if stored_version != version:
            logger.warning(
                "%s was stored with scikit-learn %s, and this is %s", path, stored_version, version
            )
        return cls(**migrate(content, "model", content.pop("version", None), path))
