"""The web console for operators."""

from starlette.routing import BaseRoute


def routes(upstream: object) -> list[BaseRoute]:
    return []
