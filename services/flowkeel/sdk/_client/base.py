"""A client's settings and lifetime."""

from typing import Self

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._batch import Batch
from flowkeel.sdk._connection import Connection, Stubs
from flowkeel.sdk._messages import Reader
from flowkeel.wire.channels import Tls


def check_seconds(**spans: float) -> None:
    for name, seconds in spans.items():
        if not seconds >= 0:
            raise FlowkeelError("validation_error", f"{name}: expected 0 or more seconds, found {seconds}")


class ClientBase:
    def __init__(
        self,
        address: str | None = None,
        *,
        api_key: str | None = None,
        tls: Tls | None = None,
        tenant: str | None = None,
        principal: str | None = None,
        patience_s: float = 60.0,
        connect_timeout_s: float = 5.0,
        decimals: bool = False,
    ) -> None:
        """`address` and `api_key` default to FLOWKEEL_ADDRESS and FLOWKEEL_API_KEY.

        A call keeps trying through an outage for `patience_s`, or for `connect_timeout_s` while the
        address has never answered. `tenant` and `principal` say who calls when no API key does.
        With `decimals`, each number with a fraction is read as a Decimal with its scale, not as a float.
        """
        check_seconds(patience_s=patience_s, connect_timeout_s=connect_timeout_s)
        self._connection = Connection(address, api_key, tls, tenant, principal, patience_s, connect_timeout_s)
        self._batch = Batch(self._connection)
        self._call = self._connection.call
        self._read = Reader(decimals)

    @property
    def address(self) -> str:
        return self._connection.address

    @property
    def _stubs(self) -> Stubs:
        return self._connection.stubs

    async def close(self) -> None:
        """Calls still waiting raise `flowkeel.client_closed`. Their runs go on."""
        await self._connection.close()
        await self._batch.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
