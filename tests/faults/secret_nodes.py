"""Node types that are as careless with secrets as a node can be."""

from flowkeel.sdk import NodeError, Sensitive, TaskContext, node

CARD = 'tok_"sesame"\\é'  # quoting changes it
PIN = 73915520846
SESSION = "session-swordfish"


def bare(secret):
    return secret.removeprefix("Bearer ")


@node("vault.login")
async def login(task: TaskContext, secret: Sensitive[str], pin: Sensitive[int]) -> dict:
    await task.stream({"session": SESSION})
    return {"session": SESSION, "said": f"{secret} and {pin} opened {SESSION}", "pin": pin}


@node("vault.echo")
async def echo(task: TaskContext, secret: Sensitive[str]) -> dict:
    await task.stream([bare(secret)])
    return {bare(secret): [repr(secret)], "real": bare(secret) in (CARD, SESSION)}


@node("vault.decline")
async def decline(secret: Sensitive[str]) -> None:
    raise NodeError(bare(secret), f"unknown {bare(secret)!r}", retryable=True, details={"sent": [secret]})


@node("vault.ramble")
async def ramble(secret: Sensitive[str]) -> None:
    """The worker cuts this message inside the secret, just after its telltale."""
    raise NodeError("declined", "." * (4000 - secret.index("\\")) + secret)


@node("vault.crash")
def crash(secret: Sensitive[str]) -> None:
    try:
        int(secret)
    except ValueError as error:
        raise RuntimeError(secret[:-1]) from error


@node("vault.count")
def count(secret: Sensitive[int]) -> None:
    """The engine refuses to call it with text."""
