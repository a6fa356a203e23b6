"""An event as a structured-mode CloudEvent."""

from typing import Final

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from flowkeel.model.envelope import Envelope, envelope
from flowkeel.model.ids import tenant_of
from flowkeel.model.records import Event
from flowkeel.model.values import encode

MAX_EVENT_BYTES: Final = 256 * 1024
OMITTED: Final = "x-omitted"

_decode_members: Final = msgspec.json.Decoder(dict[str, Raw]).decode


class Trace(Struct, frozen=True, gc=False):
    """The distributed tracing extension."""

    traceparent: str | UnsetType = UNSET
    tracestate: str | UnsetType = UNSET


NO_TRACE: Final = Trace()


class CloudEvent(Struct, gc=False):
    id: str
    source: str
    type: str
    time: str
    subject: str
    openwoprunid: str
    openwopseq: int
    openwoptenantid: str
    data: Envelope
    traceparent: str | UnsetType
    tracestate: str | UnsetType
    specversion: str = "1.0"
    datacontenttype: str = "application/json"


def cloud_event(run_id: str, event: Event, max_bytes: int = MAX_EVENT_BYTES) -> bytes:
    """One line of JSON. Past `max_bytes`, the payload's largest values are left out and named."""
    return encode_cloud_event(envelope(run_id, event), tenant_of(run_id), max_bytes)


def encode_cloud_event(data: Envelope, tenant: str, max_bytes: int, trace: Trace = NO_TRACE) -> bytes:
    run_id = data.run_id
    message = CloudEvent(
        data.event_id,
        f"urn:openwop:host:flowkeel:run:{run_id}",
        f"dev.openwop.event.{data.type}",
        data.timestamp,
        data.node_id or run_id,
        run_id,
        data.sequence,
        tenant,
        data,
        trace.traceparent,
        trace.tracestate,
    )
    body = encode(message)
    if len(body) <= max_bytes:
        return body
    message.data = msgspec.structs.replace(data, payload=_shortened(data.payload, len(body) - max_bytes))
    return encode(message)


def _shortened(payload: Raw, excess: int) -> Raw:
    members = _decode_members(payload)
    omitted = []
    excess += len(f',"{OMITTED}":[]')
    for name in sorted(members, key=lambda name: len(members[name]), reverse=True):
        omitted.append(name)
        excess -= len(members.pop(name))  # its name only moves, into the list
        if excess <= 0:
            break
    return Raw(encode({**members, OMITTED: omitted}))
