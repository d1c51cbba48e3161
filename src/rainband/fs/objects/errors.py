"""Classifies the errors of the stores' packages. Their text is never used: it may quote a token."""

import errno
import re
from collections.abc import Iterator

from rainband.core.errors import UsageError
from rainband.fs.objects.stores import ObjectStore
from rainband.fs.remote_file import os_error
from rainband.fs.retries import TransientError

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = (
    "RequestTimeout",
    "ConditionalRequestConflict",
    "OperationAborted",
    "NoSuchUpload",  # Another writer of the key has finished first, and aborted this upload.
)
_CREDENTIAL_ERROR = re.compile(r"Credentials|Authentication|Profile|SSO|Token")
_NETWORK_ERROR = re.compile(
    r"Connect|Timeout|Incomplete|Payload|HTTPClient|ResponseParser|Service(Request|Response)"
    r"|Proxy|Transport|Checksum"
)


class UnreachableError(TransientError):
    """The store gave no response."""


def translate(error: Exception, store: ObjectStore, url: str) -> Exception:
    """Return a `TransientError`, an `OSError` about the object, or a `UsageError`."""
    chain = list(_causes(error))
    status, code = next(filter(None, map(_response, chain)), (None, ""))
    kinds = " ".join(kind.__name__ for cause in chain for kind in type(cause).__mro__)
    if status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
        return TransientError(f"it answered {code or status}")
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return OSError(errno.ENOENT, "The bucket does not exist", url)
    if status == 404 or isinstance(error, FileNotFoundError):
        return os_error(errno.ENOENT, url)
    if status == 412 or isinstance(error, FileExistsError) or "GenerationMismatch" in kinds:
        return os_error(errno.EEXIST, url)
    if status in (401, 403) or isinstance(error, PermissionError) or _is_forbidden(error):
        return access_denied(store, url, code or status or 403)
    if status:
        return OSError(errno.EINVAL, f"{store.name} answered {code or status}", url)
    if "CertVerification" in kinds or "CertificateError" in kinds:
        return UsageError(f"The certificate of {store.name} is not trusted, for {url}.")
    if _CREDENTIAL_ERROR.search(kinds):
        return UsageError(f"There are no valid credentials for {url}: use {store.credentials}.")
    if _NETWORK_ERROR.search(kinds):
        return UnreachableError(f"it did not answer ({type(error).__name__})")
    return UsageError(
        f"{store.name} cannot be used for {url} ({type(error).__name__}): check the URL, the "
        f"endpoint, and the credentials from {store.credentials}."
    )


def access_denied(store: ObjectStore, url: str, code: object) -> UsageError:
    return UsageError(
        f"{store.name} denied access to {url} ({code}): check the bucket's permissions, and the "
        f"credentials from {store.credentials}."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or getattr(error, "kwargs", {}).get("error")  # As botocore has it.


def _response(error: BaseException) -> tuple[int, str] | None:
    """Return the HTTP status and the store's error code, if the store has responded."""
    if isinstance(response := getattr(error, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = response.get("Error", {}).get("Code")
    else:
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        code = getattr(error, "error_code", None)
    code = getattr(code, "value", code)
    is_plain = isinstance(code, str) and code.isalnum()
    return (status, code if is_plain else "") if isinstance(status, int) else None


def _is_forbidden(error: Exception) -> bool:
    return isinstance(error, OSError) and str(error).startswith("Forbidden")  # From gcsfs.
