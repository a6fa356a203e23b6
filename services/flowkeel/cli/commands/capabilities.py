from flowkeel.cli.remote import Remote, calls_engine
from flowkeel.cli.views.words import facts
from flowkeel.model.values import to_text
from flowkeel.model.wording import duration
from flowkeel.sdk import Client


@calls_engine
async def capabilities(client: Client, remote: Remote) -> None:
    """Show what an engine implements, with its limits and its recovery bound. Needs no key."""
    host = await client.get_capabilities()
    about = {
        "Version": host.version,
        "Authentication": "required" if host.authentication_required else "off",
        "Recovery bound": duration(host.recovery_bound_ms),
    }
    records = {name: to_text(record) for name, record in host.capabilities.items()}
    remote.show(host, lambda: [*facts(about), "", *facts(records)])
