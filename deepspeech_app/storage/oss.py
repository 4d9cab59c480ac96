"""A folder in Alibaba Cloud's OSS, as a store. It speaks S3's protocol, with four differences.

Its addresses are virtual-hosted, it has its own header for a create-only write, it has no other
preconditions, and by default it answers a range that passes the end with the whole object.
"""

import os
import re
from typing import Any

from deepspeech_app.errors import StoreError
from deepspeech_app.storage.s3 import S3Store


class OssStore(S3Store):
    """A `Store` in OSS."""

    scheme = "oss"
    has_preconditions = False
    credentials_advice = "Set OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET"

    def _connect(self, boto3: Any, config: Any, endpoint: str | None) -> Any:
        endpoint = endpoint or os.environ.get("OSS_ENDPOINT") or os.environ.get("AWS_ENDPOINT_URL")
        if not endpoint:
            raise StoreError(
                f"{self.address} needs an endpoint, such as oss-cn-hangzhou.aliyuncs.com. "
                "Set OSS_ENDPOINT, or checkpointing.oss_endpoint."
            )
        region = re.search(r"oss-([a-z0-9-]+?)(-internal)?\.", endpoint)
        client = boto3.Session().client(
            "s3",
            endpoint_url=endpoint if "://" in endpoint else f"https://{endpoint}",
            region_name=region[1] if region else None,
            aws_access_key_id=os.environ.get("OSS_ACCESS_KEY_ID"),
            aws_secret_access_key=os.environ.get("OSS_ACCESS_KEY_SECRET"),
            aws_session_token=os.environ.get("OSS_SESSION_TOKEN"),
            config=config.merge(boto3.session.Config(s3={"addressing_style": "virtual"})),
        )
        client.meta.events.register("before-sign.s3", _forbid_overwrite)
        client.meta.events.register("before-sign.s3.GetObject", _ask_for_standard_ranges)
        return client

    def retention_warning(self) -> str | None:
        if warning := super().retention_warning():
            return f"{warning} OSS also ignores create-only writes in such a bucket."
        return None


def _forbid_overwrite(request: Any, **_: Any) -> None:
    if "If-None-Match" in request.headers:
        del request.headers["If-None-Match"]
        request.headers["x-oss-forbid-overwrite"] = "true"


def _ask_for_standard_ranges(request: Any, **_: Any) -> None:
    if "Range" in request.headers:
        request.headers["x-oss-range-behavior"] = "standard"
