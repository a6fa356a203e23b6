"""Run, effect and task identities, and the partition that each hashes to.

A run id is `<tenant>/<opaque>`. The first letter of the opaque part says how it was made, so an id
that a client chose can never collide with one that the engine derives.
"""

import os
import re
from base64 import urlsafe_b64encode
from hashlib import sha256
from typing import Final
from zlib import crc32

PARTITIONS: Final = 32
DEFAULT_TENANT: Final = "default"
TENANT_PATTERN: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")
REQUEST_ID_PATTERN: Final = re.compile(r"[A-Za-z0-9_-]{16,64}")
OPAQUE_PATTERN: Final = re.compile(r"[A-Za-z0-9._-]{16,128}")


def partition_of(key: str) -> int:
    return crc32(key.encode()) % PARTITIONS


def tenant_of(run_id: str) -> str:
    return run_id.partition("/")[0]


def new_request_id(now_ms: int) -> str:
    """Time comes first so that new rows land together in the database's index."""
    return f"{now_ms:011x}{os.urandom(10).hex()}"


def requested_run_id(tenant: str, request_id: str) -> str:
    return f"{tenant}/r{request_id}"


def keyed_run_id(tenant: str, idempotency_key: str) -> str:
    return _derived(tenant, "k", idempotency_key)


def child_run_id(parent_id: str, node_id: str, visit: int, item: int | None) -> str:
    return _derived(tenant_of(parent_id), "c", parent_id, node_id, _ordinal(visit, item))


def resumed_run_id(source_id: str, refused: int = 0) -> str:
    """`refused` counts the forks that the source has turned down, each of which used up an id."""
    return _derived(tenant_of(source_id), "f", f"{source_id}\0{refused}" if refused else source_id)


def scheduled_run_id(tenant: str, workflow_id: str, trigger_id: str, slot_ms: int) -> str:
    return _derived(tenant, "s", workflow_id, trigger_id, str(slot_ms))


def effect_id(run_id: str, node_id: str, visit: int, item: int | None) -> str:
    """The same for every attempt of one execution: OpenWOP's activity recipe."""
    tenant = tenant_of(run_id)
    return _effect(tenant, f"openwop:activity:v2\0{tenant}\0{run_id}\0{node_id}\0{_ordinal(visit, item)}\0")


def compensation_effect_id(
    run_id: str, forward_effect_id: str, ordinal: int, profile_version: str = "1"
) -> str:
    """OpenWOP's identity of an undo. `ordinal` is its place among the undos of that one effect."""
    tenant = tenant_of(run_id)
    recipe = ("flowkeel:inverse:v1", tenant, run_id, forward_effect_id, str(ordinal), profile_version)
    return _effect(tenant, "\0".join(recipe))


def task_token(run_id: str, number: int) -> str:
    """The fencing token of a run's `number`th delivery of any task."""
    return f"{run_id}#{number}"


def run_of_token(token: str) -> str:
    return token.partition("#")[0]


def number_of_token(token: str) -> int:
    return int(token.partition("#")[2])


def _ordinal(visit: int, item: int | None) -> str:
    return str(visit) if item is None else f"{visit}.{item}"


def _effect(tenant: str, recipe: str) -> str:
    return f"{tenant}/{urlsafe_b64encode(sha256(recipe.encode()).digest())[:43].decode()}"


def _derived(tenant: str, kind: str, *parts: str) -> str:
    digest = sha256("\0".join((tenant, *parts)).encode()).hexdigest()
    return f"{tenant}/{kind}{digest[:31]}"
