"""The data of the posteriors. Three sets are generated, and the others are read from a copy of posteriordb.

posteriordb (https://github.com/stan-dev/posteriordb) is the work of the Stan developers, and cites each set's source.
"""

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

HOW_TO_GET = "clone https://github.com/stan-dev/posteriordb and pass --data posteriordb/posterior_database/data/data"
# For each model, its file and the fields that it uses.
FILES = {
    "eight_schools": ("eight_schools", "J y sigma"),
    "radon": ("radon_all", "N J county_idx log_uppm floor_measure log_radon"),
    "diamonds": ("diamonds", "N K X Y"),
    "garch": ("garch", "T y sigma1"),
    "hmm": ("hmm_example", "N y"),
    "gauss_mix": ("low_dim_gauss_mix", "N y"),
    "gp_poisson": ("gp_pois_regr", "N x k"),
    "election": (
        "election88",
        "N y black female v_prev_full age edu age_edu state region_full n_age n_edu n_age_edu n_state n_region_full",
    ),
    "lda": ("prideprejudice_chapter", "N M V doc w alpha beta"),
    "neural_net": ("mnist_100", "N M K x y"),
    "lotka_volterra": ("hudson_lynx_hare", "N ts y_init y"),
    "spatial_icar": ("traffic_accident_nyc", "N N_edges node1 node2 y E scaling_factor"),
}


class DataError(Exception):
    """A file of posteriordb is missing or damaged."""


def _gp_latent(random, n=300):
    x = np.sort(random.uniform(0, 10, n))
    return {"x": x, "y": random.random(n) < 0.5 + 0.4 * np.sin(x)}


def _basis_functions(random, n=2000):
    x = random.uniform(-1, 1, (n, 2))
    return {"x": x, "y": np.sin(3 * x).sum(axis=1) + random.normal(size=n)}


def _ordinal(random, n=10_000):
    x, school, y = random.integers(2, size=(n, 3)), random.integers(8, size=n), random.integers(7, size=n)
    return {"N": n, "x": x, "school": school + 1, "y": y + 1}  # from one, as in posteriordb


GENERATED = {"gp_latent": _gp_latent, "basis_functions": _basis_functions, "ordinal": _ordinal}
NAMES = (*FILES, *GENERATED)


def load(name, folder):
    """A model's data, by field."""
    if name in GENERATED:
        return GENERATED[name](np.random.default_rng(0))
    stem, fields = FILES[name]
    path = Path(folder, f"{stem}.json.zip")
    try:
        with zipfile.ZipFile(path) as archive:
            content = json.loads(archive.read(archive.namelist()[0]))
        return {field: np.asarray(content[field]) for field in fields.split()}
    except FileNotFoundError:
        raise DataError(f"{path} is missing: {HOW_TO_GET}") from None
    except KeyError as error:
        raise DataError(f"{path} has no field {error}") from None
    except (OSError, EOFError, IndexError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} cannot be read as zipped JSON: {error}") from None
