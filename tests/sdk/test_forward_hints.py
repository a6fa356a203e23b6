"""A return hint may name a class that is defined below its function."""

from dataclasses import dataclass

from flowkeel.sdk import Sensitive, node


@node("t.login")
def login() -> "Session": ...


@dataclass
class Session:
    token: Sensitive[str]


def test_its_outputs_and_their_secrets_are_declared():
    assert login.declaration.sensitive_outputs == ("token",)
