"""s3fs's file system, with what its uploads lack."""

import asyncio
from contextlib import suppress
from typing import Any

from s3fs import S3FileSystem

_UPLOAD_SECS, _MIN_BYTES_PER_SEC = 60, 64 << 10


class ConditionalS3FileSystem(S3FileSystem):  # type: ignore[misc]
    """A multipart upload honours `IfMatch`, and aborts the earlier, incomplete uploads of its key.

    s3fs gives an upload's options only to the first request, but S3 takes a condition in the last.
    It has no public hook for its requests. The tests of uploads fail if it bypasses `_call_s3`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._uploads: dict[str, tuple[dict[str, str], list[str]]] = {}
        """For each upload in progress, its condition and the ids of the earlier uploads."""

    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        call = super()._call_s3
        if method == "create_multipart_upload":
            condition = {"IfMatch": request.pop("IfMatch")} if "IfMatch" in request else {}
            earlier = await self._incomplete_uploads(request["Bucket"], request["Key"])
            response = await call(method, *defaults, **request)
            self._uploads[response["UploadId"]] = condition, earlier
            return response
        if method == "complete_multipart_upload":
            condition, earlier = self._uploads.pop(request["UploadId"])
            response = await call(method, *defaults, **request, **condition)
            target = {"Bucket": request["Bucket"], "Key": request["Key"]}
            for upload in earlier:
                await self._call_s3("abort_multipart_upload", UploadId=upload, **target)
            return response
        if method == "abort_multipart_upload":
            self._uploads.pop(request["UploadId"], None)
            with suppress(Exception):  # A failure to abort must not hide the upload's own outcome.
                return await call(method, *defaults, **request)
            return None
        # aiohttp's timeout starts only once the body is sent, which a silent store never allows.
        body = request.get("Body")
        secs = _UPLOAD_SECS + len(body) / _MIN_BYTES_PER_SEC if isinstance(body, bytes) else None
        async with asyncio.timeout(secs):
            return await call(method, *defaults, **request)

    async def _incomplete_uploads(self, bucket: str, key: str) -> list[str]:
        with suppress(OSError):  # The listing needs a permission of its own.
            listing = await self._call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
            return [each["UploadId"] for each in listing.get("Uploads", ()) if each["Key"] == key]
        return []
