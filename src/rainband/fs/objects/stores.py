"""The kinds of object store: their URLs, their fsspec packages, and what else differs."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rainband.core.errors import UsageError
from rainband.core.extras import requires_extra

_NAME = r"[A-Za-z0-9][\w.-]*"


class ObjectStore:
    """This base class is fsspec's memory file system, which one process can use in tests."""

    name = "Memory"
    schemes: tuple[str, ...] = ("memory",)
    """The first scheme is the canonical one."""
    credentials = ""
    """Where the credentials come from, for messages."""
    authority = re.compile(rf"(?P<bucket>{_NAME})", re.ASCII)

    def file_system_class(self) -> Any:
        """Import the store's package. It is shipped to a cluster only once it is imported."""
        with requires_extra("s3"):
            from fsspec.implementations.memory import MemoryFileSystem
        return MemoryFileSystem

    def options(self, authority: Mapping[str, str | None]) -> dict[str, Any]:
        """Return the file system's arguments. Credentials are never among them."""
        return {}

    def configure(self, file_system: Any) -> None:
        """Change what a new file system has no arguments for."""

    def if_unchanged(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments that let an upload replace only the version with this `info`."""
        return {}


class _S3(ObjectStore):
    name, schemes = "S3", ("s3", "s3a")
    credentials = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or the machine's role"

    def file_system_class(self) -> Any:
        with requires_extra("s3"):
            from rainband.fs.objects.s3 import ConditionalS3FileSystem
        return ConditionalS3FileSystem

    def options(self, authority: Mapping[str, str | None]) -> dict[str, Any]:
        from fsspec.config import conf

        configured = conf.get("s3", {})
        # Botocore's own retries would only delay the report of an outage or a wrong address.
        botocore = {"retries": {"total_max_attempts": 2}, **configured.get("config_kwargs", {})}
        # With s3fs's ten parts of 50 MiB at a time, one upload would take a gigabyte of memory.
        return {"config_kwargs": botocore, "max_concurrency": configured.get("max_concurrency", 2)}

    def if_unchanged(self, info: Mapping[str, Any]) -> dict[str, Any]:
        return {"IfMatch": info["ETag"]}


class _Gcs(ObjectStore):
    name, schemes = "Google Cloud Storage", ("gs", "gcs")
    credentials = "GOOGLE_APPLICATION_CREDENTIALS, gcloud's login, or the machine's service account"

    def file_system_class(self) -> Any:
        with requires_extra("gcs"):
            from gcsfs import GCSFileSystem  # type: ignore[import-not-found, unused-ignore]
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs each failure's traceback.
        return GCSFileSystem

    def if_unchanged(self, info: Mapping[str, Any]) -> dict[str, Any]:
        return {"if_generation_match": int(info["generation"])}


class _Azure(ObjectStore):
    name, schemes = "Azure Storage", ("az", "abfs", "abfss")
    credentials = (
        "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with "
        "AZURE_STORAGE_ACCOUNT_KEY, az's login or the machine's identity"
    )
    authority = re.compile(
        rf"(?P<bucket>{_NAME})(?:@(?P<account>\w+)\.(?:dfs|blob)\.core\.windows\.net)?", re.ASCII
    )

    def file_system_class(self) -> Any:
        with requires_extra("azure"):
            from adlfs import AzureBlobFileSystem  # type: ignore[import-not-found, unused-ignore]
        logging.getLogger("azure.core.pipeline").setLevel(logging.WARNING)  # It logs each request.
        return AzureBlobFileSystem

    def options(self, authority: Mapping[str, str | None]) -> dict[str, Any]:
        from fsspec.config import conf

        # By default adlfs sends so many blocks at a time that an upload is nearly all in memory.
        options = {"max_concurrency": conf.get("abfs", {}).get("max_concurrency", 4)}
        return options | ({"account_name": authority["account"]} if authority["account"] else {})

    def configure(self, file_system: Any) -> None:
        # The SDK's own retries would hide each failure for over a minute, and adlfs has no option
        # for them. The clients of all containers and blobs share this policy.
        with suppress(AttributeError):
            file_system.service_client._config.retry_policy.total_retries = 0

    def if_unchanged(self, info: Mapping[str, Any]) -> dict[str, Any]:
        return {"if_match": info["etag"]}


STORES = {
    scheme: store for store in (_S3(), _Gcs(), _Azure(), ObjectStore()) for scheme in store.schemes
}
_QUERY = re.compile(r"[?&](x-amz-[\w-]+|x-goog-[\w-]+|sig|sv|signature|versionId)=", re.IGNORECASE)


def parse_url(url: str) -> tuple[str, str, str]:
    """Return the scheme, the authority and the key. Errors never quote a URL: it may be secret."""
    scheme, _, rest = url.partition(":")
    store = STORES[scheme := scheme.lower()]
    if not rest.startswith("//"):
        raise UsageError(f"Write {scheme}://bucket/path, with two slashes, and not as a Path.")
    authority, _, key = rest.removeprefix("//").partition("/")
    is_valid = store.authority.fullmatch(authority)
    if _QUERY.search(rest) or (not is_valid and "@" in rest):
        raise UsageError(
            f"A URL at {scheme}:// takes no credentials and no query: use {store.credentials}."
        )
    if not is_valid:
        raise UsageError(f"Name only the bucket before the path, as in {scheme}://bucket/path.")
    store.file_system_class()
    return scheme, authority, key.rstrip("/")
