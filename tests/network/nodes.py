from flowkeel.sdk import node


@node("t.echo")
async def echo(text: str = "") -> dict:
    return {"text": text}
