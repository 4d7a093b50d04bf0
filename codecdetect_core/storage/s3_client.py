"""The S3 client, and what its failures mean."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.utils import parse_timestamp

from codecdetect_core.errors import CodecDetectError, ErrorKind
from codecdetect_core.storage.common import StorageError, traffic

_ATTEMPTS = 8  # about half a minute of back-off in all; AWS_MAX_ATTEMPTS overrides it
_WRONG_CREDENTIALS = "the AWS credentials are wrong or have expired"
_WRONG_REGION = "the bucket is in another region; set AWS_REGION"
_FATAL = {
    "InvalidAccessKeyId": _WRONG_CREDENTIALS,
    "SignatureDoesNotMatch": _WRONG_CREDENTIALS,
    "ExpiredToken": _WRONG_CREDENTIALS,
    "InvalidToken": _WRONG_CREDENTIALS,
    "TokenRefreshRequired": _WRONG_CREDENTIALS,
    "RequestTimeTooSkewed": "this machine's clock is wrong",
    "NoSuchBucket": "the bucket does not exist",
    "InvalidBucketName": "that is no bucket name",
    "AllAccessDisabled": "all access to the bucket is disabled",
    "PermanentRedirect": _WRONG_REGION,
    "AuthorizationHeaderMalformed": _WRONG_REGION,
}
_BY_STATUS: dict[int, tuple[str, ErrorKind]] = {
    403: ("access is denied", "denied"),
    404: ("no such object", "missing"),
    412: ("it changed while it was being read", "transient"),
}
_creating = threading.Lock()


def client() -> Any:
    """One client for each process and set of AWS variables."""
    with _creating:
        return _client(os.getpid(), tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_")))


@functools.lru_cache(maxsize=1)
def _client(_process: int, _variables: tuple[tuple[str, str], ...]) -> Any:
    session = botocore.session.get_session()
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    attempts = session.get_config_variable("max_attempts") or _ATTEMPTS
    config = Config(
        retries={"mode": "standard", "total_max_attempts": attempts},
        connect_timeout=10,
        read_timeout=30,
        max_pool_connections=64,
    )
    s3 = session.create_client("s3", region_name=os.environ.get("AWS_REGION"), config=config)
    s3.meta.events.register("before-send.s3", lambda **_: traffic.add("requests", 1))
    return s3


def _parse_time(text: str) -> datetime:
    """botocore's own parser would take most of a listing's time, and a tenth of a GET's."""
    with suppress(ValueError):
        return datetime.fromisoformat(text) if text.endswith("Z") else parsedate_to_datetime(text)
    return parse_timestamp(text)


def locate(uri: str) -> dict[str, str]:
    """Split by hand: `#`, `?` and `%` are ordinary characters in a key."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


@contextmanager
def explained(verb: str, uri: str) -> Iterator[None]:
    """Say a failure in plain words. The server's own text is left out, since it can quote the credentials."""
    failed = f"can't {verb} {uri}"
    try:
        yield
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if code in _FATAL:
            raise CodecDetectError(f"{failed}: {_FATAL[code]}") from None
        if code == "InvalidObjectState":
            raise StorageError(f"{failed}: it is archived (Glacier) and must be restored first", "archived") from None
        cause, kind = _BY_STATUS.get(status, (f"S3 kept answering {status} {code}", "transient"))
        raise StorageError(f"{failed}: {cause}", kind) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise CodecDetectError(f"{failed}: no AWS credentials were found in the usual variables and files") from None
    except exceptions.ConnectionError:
        raise CodecDetectError(f"{failed}: the S3 server can't be reached") from None
    except (exceptions.HTTPClientError, exceptions.IncompleteReadError, exceptions.FlexibleChecksumError):
        raise StorageError(f"{failed}: the connection kept breaking or timing out", "transient") from None
    except exceptions.ParamValidationError:
        raise StorageError(f"{failed}: that is no S3 address (s3://bucket/key)", "missing") from None
    except exceptions.BotoCoreError as error:
        raise CodecDetectError(f"{failed}: {error}") from None
