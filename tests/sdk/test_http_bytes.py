"""The very bytes that `core.http` sends, and answers that no well-behaved server gives."""

import asyncio
import re

import pytest

from flowkeel.sdk import TaskContext, Worker
from flowkeel.sdk.http import http_node
from tests.sdk.harness import one_step
from tests.sdk.test_http import failure_of

FORM = "application/x-www-form-urlencoded"


def answer(status, headers="", body=""):
    return f"HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}\r\n{body}"


class Wire:
    """Gives `answers` in turn and then 200, closing the connection after each."""

    def __init__(self):
        self.answers, self.heads, self.bodies = [], [], []

    @property
    def requests(self):
        return [head.partition(" HTTP/")[0] for head in self.heads]

    def call(self, path="/", **parameters):
        return http_node([self.host])(TaskContext(), f"http://{self.host}{path}", **parameters)

    async def serve(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        length = re.search(r"Content-Length: (\d+)", head)
        self.heads.append(head)
        self.bodies.append(await reader.readexactly(int(length[1]) if length else 0))
        writer.write((self.answers.pop(0) if self.answers else answer(200)).encode())
        writer.close()


@pytest.fixture
async def wire():
    wire = Wire()
    async with await asyncio.start_server(wire.serve, "127.0.0.1", 0) as server:
        wire.host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield wire


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_a_request_whose_answer_is_lost_is_sent_once(wire, method):
    wire.answers = ["", answer(412)]
    assert await failure_of(wire.call(method=method)) == ("flowkeel.http_unreachable", method == "GET", True)
    assert wire.requests == [f"{method} /"]


async def test_a_refusal_of_the_retry_does_not_clear_the_doubt_about_the_first_attempt(client, wire):
    wire.answers = ["", answer(412)]
    url = f"http://{wire.host}"
    definition = one_step(
        "core.http",
        config={"method": "PUT", "url": url},
        settings={"retry": {"maxAttempts": 2, "backoffMs": 1}},
        compensation={"nodeTypeId": "core.http", "inputMapping": {"method": "DELETE", "url": url}},
    )
    async with Worker([http_node([wire.host])], client.address):
        await client.register(definition)
        result = await client.run("w")
    assert (wire.requests, result.compensation_status) == (["PUT /", "PUT /"], "manual")


@pytest.mark.parametrize("status", [301, 302])
@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_is_not_redirected_by_an_answer_that_leaves_its_outcome_open(wire, method, status):
    wire.answers = [answer(status, "Location: /moved\r\n")]
    assert await failure_of(wire.call(method=method)) == ("flowkeel.http_status", False, False)
    assert wire.requests == [f"{method} /"]


@pytest.mark.parametrize(
    "path", ["/a%3Ab?x=AK%2F2027", "/%7e%2f/a:b//../c?a=%41+b&&c[]=|&d", "/a;b=1?x=%2B%20"]
)
async def test_a_url_goes_out_as_it_is_written(wire, path):
    wire.answers = [answer(302, f"Location: http://{wire.host}{path}\r\n")]
    await wire.call(f"{path}#part", query={"n": "a/b"})
    assert wire.requests == [f"GET {path}&n=a%2Fb", f"GET {path}"]


async def test_only_what_a_url_cannot_hold_is_escaped(wire):
    wire.answers = [answer(302, "Location: x%2Fy?q=%3A\r\n")]
    await wire.call("/é b/c?q=50%\r\nX: y")
    assert wire.requests == ["GET /%C3%A9%20b/c?q=50%25%0D%0AX:%20y", "GET /%C3%A9%20b/x%2Fy?q=%3A"]


@pytest.mark.parametrize(
    ("content_type", "body", "sent"),
    [
        (
            FORM,
            {"a b": "é&", "n": 2, "on": True, "l[]": [1, "x"]},
            b"a+b=%C3%A9%26&n=2&on=true&l%5B%5D=1&l%5B%5D=x",
        ),
        (f"{FORM.upper()}; charset=latin-1", {"a": "é"}, b"a=%E9"),
        ("text/plain; charset=latin-1", "é", b"\xe9"),
        ("text/plain", 5, b"5"),
        ("application/x-amz-json-1.1", {"a": 1}, b'{"a":1}'),
        ("application/merge-patch+json", None, b"null"),
    ],
)
async def test_a_body_is_written_as_its_content_type_says(wire, content_type, body, sent):
    await wire.call(method="POST", headers={"content-type": content_type}, body=body)
    assert wire.bodies == [sent]


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        (FORM, {"a": {"b": 1}}),
        (FORM, {"a": None}),
        (FORM, [1]),
        ("application/xml", {"a": 1}),
        ("multipart/form-data", {"a": 1}),
        ("text/plain; charset=ascii", "é"),
        ("text/plain; charset=unheard-of", "a"),
    ],
)
async def test_a_body_that_does_not_fit_its_content_type_is_not_sent(wire, content_type, body):
    calling = wire.call(method="POST", headers={"Content-Type": content_type}, body=body)
    assert (await failure_of(calling), wire.requests) == (("flowkeel.invalid_parameter", True, False), [])


async def test_long_and_many_headers_are_read(wire):
    wire.answers = [answer(200, f"Policy: {'x' * 9000}\r\n" + "Link: a\r\n" * 200)]
    assert (await wire.call(method="POST"))["headers"]["policy"] == "x" * 9000


@pytest.mark.parametrize(
    ("method", "given", "declared", "retryable"),
    [
        ("POST", answer(200, "Content-Length: 9\r\n", "cut"), False, False),
        ("POST", answer(200, "Content-Encoding: gzip\r\nContent-Length: 5\r\n", "plain"), False, False),
        ("POST", answer(503, "Content-Length: 9\r\n", "cut"), False, True),
        ("POST", answer(422, "Content-Length: 9\r\n", "cut"), True, False),
        ("GET", answer(200, "Content-Length: 9\r\n", "cut"), True, True),
        ("PUT", answer(200, f"Policy: {'x' * 70_000}\r\n"), False, True),
        ("PUT", "HTTP/1.1 200 OK\r\nServer: cut\r\nDa", False, True),
        ("PUT", "not HTTP at all\r\n\r\n", False, True),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_an_answer_that_cannot_be_read_says_so(wire, method, given, declared, retryable):
    wire.answers = [given]
    assert await failure_of(wire.call(method=method)) == ("flowkeel.http_bad_response", declared, retryable)
    assert len(wire.requests) == 1


async def test_a_redirect_is_followed_on_a_new_connection(wire):
    """This server closes each connection without saying that it will."""
    wire.answers = ["HTTP/1.1 307 X\r\nLocation: /there\r\nContent-Length: 0\r\n\r\n"]
    assert (await wire.call(method="POST"))["status"] == 200
    assert wire.requests == ["POST /", "POST /there"]
    assert "Connection: close" in wire.heads[0]
