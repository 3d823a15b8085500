import os
import subprocess
import sys

LOOP = """
import numpy as np
from fitonce.jobs.progress import watching
from fitonce.pipeline import kernels
with watching("fit", True):
    print(kernels.translated(np.array([1, 0]), np.array([5, 7])))
"""


def run(**settings):
    done = subprocess.run([sys.executable, "-c", LOOP], env=os.environ | settings, capture_output=True, text=True)
    assert done.stdout == "[7 5]\n", done.stderr
    return done.stderr


def test_only_a_first_run_compiles_and_it_says_so(tmp_path):
    assert "later runs reuse" in run(NUMBA_CACHE_DIR=str(tmp_path))
    assert not run(NUMBA_CACHE_DIR=str(tmp_path))


def test_without_a_folder_to_write_it_works_and_names_the_mend(tmp_path):
    (tmp_path / "file").touch()
    only = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": str(tmp_path / "file/cache")}
    assert "Name one in NUMBA_CACHE_DIR" in run(**only)
