"""A webhook's body. A delivery's target names the envelope that its receiver expects."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from offpath.links import Links
from offpath.store.work import DeliveryClaim

Envelope = Callable[[DeliveryClaim, Mapping[str, Any], Links], bytes]


def standard(claim: DeliveryClaim, target: Mapping[str, Any], links: Links) -> bytes:
    data = claim["data"]
    if claim["type"].startswith("turn."):
        data = links.add_to(data, target["origin"], claim["tenant"], claim["subject"])
    timestamp = datetime.fromtimestamp(claim["created"] / 1000, UTC).isoformat(timespec="milliseconds")
    return f'{{"type":"{claim["type"]}","timestamp":"{timestamp}","data":{data}}}'.encode()


ENVELOPES: dict[str, Envelope] = {"standard": standard}
