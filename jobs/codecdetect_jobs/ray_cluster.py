"""A Ray to run on: the caller's, a cluster's, or an embedded one that stays on this machine.

Import this module before `ray`, which reads some of its switches only once.
"""

import importlib.util
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from codecdetect_core.errors import CodecDetectError

_NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1", "ORT_DISABLE_TELEMETRY": "1"}
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# What workers still need of the user's home: AWS profiles and SSO tokens, `pip install --user`, caches.
_HOME_FOLDERS = (".aws", ".cache", ".config", ".local")
_OBJECT_STORE_BYTES = 200 << 20  # workers stream Parquet themselves, so little passes through the store

os.environ.update(_NO_TELEMETRY)
os.environ.setdefault("RAY_LOG_TO_DRIVER", "0")


def require_train_extra() -> None:
    """Stop, before any work starts, when the packages that train models are not installed."""
    if missing := [name for name in ("ray", "torch", "onnx") if importlib.util.find_spec(name) is None]:
        raise CodecDetectError(f"Training needs {', '.join(missing)}. Run: pip install 'codecdetect[train]'")


@contextmanager
def ray_cluster(address: str | None = None, *, cpus: int | None = None, dashboard: bool = False) -> Iterator[None]:
    """Reuse a running Ray, else connect to `address` (or RAY_ADDRESS), else start an embedded one.

    `cpus` and `dashboard` concern an embedded Ray only. The dashboard is slow to start; Ray Train needs it to free
    the workers of a run that Tune stops early. RAY_LOG_TO_DRIVER=1 shows what workers print.
    """
    require_train_extra()
    import ray

    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with _embedded(cpus, dashboard) if address == "local" else _connected(address):
        yield


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR, runtime_env={"env_vars": _NO_TELEMETRY})
    except (ConnectionError, ValueError) as error:
        raise CodecDetectError(f"Can't connect to the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(cpus: int | None, dashboard: bool) -> Iterator[None]:
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    forget_token = AuthenticationTokenLoader.instance().reset_cache  # Ray keeps the first one that a process reads
    with (
        tempfile.TemporaryDirectory(prefix="codecdetect-ray-") as home,
        # The variable reaches Ray's children; this process may have read it already.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        try:
            forget_token()
            with mock.patch.dict(os.environ, _embedded_environment(Path(home))):
                _start(cpus, dashboard)
            yield
        finally:
            ray.shutdown()
            forget_token()


def _start(cpus: int | None, dashboard: bool) -> None:
    import ray

    try:
        ray.init(
            address="local",
            num_cpus=cpus,
            resources={"TPU": 0},  # finding one would ask Google's metadata server
            include_dashboard=dashboard,
            dashboard_host="127.0.0.1",
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
        )
    except Exception as error:  # its time-outs are plain Exceptions
        raise CodecDetectError(f"The embedded Ray didn't start. On a busy machine, try again. {error}") from error


def _embedded_environment(home: Path) -> dict[str, str]:
    """The variables of Ray's own processes, with `home` made ready as their home folder."""
    # Unless this file exists, each start asks the Azure, Google and AWS metadata addresses which cloud it is in.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name in _HOME_FOLDERS:
        if (Path.home() / name).exists():
            (home / name).symlink_to(Path.home() / name)
    loopback = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
    defaults = {
        "RAY_worker_niceness": "0",  # at a lower priority, workers time out while starting on a busy machine
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
        "RAY_enable_metrics_collection": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # keeps this machine's other users out
    }
    sockets = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    return {**defaults, **os.environ, **_NO_TELEMETRY, **_LOOPBACK_ONLY, **sockets, "HOME": str(home)}
