"""Counts HTTP responses by status. Not by path, since paths hold users' ids."""

from collections import Counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowkeel.serving.metrics import active


def measured(app: ASGIApp) -> ASGIApp:
    metrics = active.get()
    if metrics is None:
        return app
    from flowkeel.serving.samples import Labels, counter

    responses: Counter[Labels] = Counter()
    metrics.sources.append(lambda: [counter("http_responses", "HTTP responses.", ("code",), responses)])

    async def counting(scope: Scope, receive: Receive, send: Send) -> None:
        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                responses[str(message["status"]),] += 1
            await send(message)

        await app(scope, receive, count_and_send)

    return counting
