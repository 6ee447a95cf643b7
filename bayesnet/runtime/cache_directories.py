"""The cache directories of numba, PyTensor and matplotlib.

numba's cache takes no lock, and PyTensor's lock stalls jobs that share it. A batch job, or a
process without a writable home directory, therefore compiles into a private temporary directory,
unless the user has configured one.
"""

import atexit
import os
import shutil
import sys
import tempfile

JOB_ID_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID")


def isolate_compile_cache() -> None:
    """Point the caches to a private directory if needed. Call this before the libraries load."""
    home = os.path.expanduser("~")
    is_home_writable = os.path.isdir(home) and os.access(home, os.W_OK)
    job_id = "-".join(os.environ[name] for name in JOB_ID_VARIABLES if name in os.environ)
    if is_home_writable and not job_id:
        return
    # A job that this one submits inherits the environment. BAYESNET_CACHE lets it distinguish an
    # inherited directory from one that the user configured.
    owner_job_id, _, inherited_directory = os.getenv("BAYESNET_CACHE", "").partition(" ")
    cache_directory = os.getenv("NUMBA_CACHE_DIR")
    if not cache_directory or (cache_directory == inherited_directory and owner_job_id != job_id):
        cache_directory = tempfile.mkdtemp(prefix="bayesnet-")
        os.environ["NUMBA_CACHE_DIR"] = cache_directory
        os.environ["BAYESNET_CACHE"] = f"{job_id} {cache_directory}"
        atexit.register(shutil.rmtree, cache_directory, ignore_errors=True)
        if "numba" in sys.modules:
            sys.modules["numba"].config.reload_config()
    inherited_flag = f"base_compiledir='{inherited_directory}/pytensor',"
    flags = os.getenv("PYTENSOR_FLAGS", "").removeprefix(inherited_flag)
    if "compiledir" not in flags:
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir='{cache_directory}/pytensor',{flags}"
    if not is_home_writable:
        os.environ.setdefault("MPLCONFIGDIR", f"{cache_directory}/matplotlib")
