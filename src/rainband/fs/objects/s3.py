"""s3fs's file system, with what its multipart uploads lack."""

from contextlib import suppress
from typing import Any

from s3fs import S3FileSystem


class ConditionalS3FileSystem(S3FileSystem):  # type: ignore[misc]
    """A multipart upload honours `IfMatch`, and aborts the earlier, incomplete uploads of its key.

    s3fs gives an upload's options only to the first request, but S3 takes a condition in the last.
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
            for upload in earlier:
                await self._abort_mpu(request["Bucket"], request["Key"], upload)
            return response
        return await call(method, *defaults, **request)

    async def _abort_mpu(self, bucket: str, key: str, mpu: str) -> None:
        """A failure to abort must not hide the upload's own outcome."""
        self._uploads.pop(mpu, None)
        with suppress(Exception):
            await super()._abort_mpu(bucket, key, mpu)

    async def _incomplete_uploads(self, bucket: str, key: str) -> list[str]:
        with suppress(OSError):  # The listing needs a permission of its own.
            listing = await self._call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
            return [each["UploadId"] for each in listing.get("Uploads", ()) if each["Key"] == key]
        return []
