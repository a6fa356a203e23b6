"""Makes console.png. It needs chromium and pngquant. From the repository: python -m docs.images.console"""

import secrets
import subprocess
import tempfile
from pathlib import Path

from flowkeel.sdk import BlockingClient
from tests.console.support import SCOPES, TRIP, chromium, confirm, flowkeel_dev, stuck_trip

with (
    tempfile.TemporaryDirectory() as folder,
    flowkeel_dev(folder, secrets.token_hex(24)) as dev,
    chromium() as browser,
):
    key = dev.client.create_key("default", "ops-1", SCOPES).secret
    dev.hotel_down.touch()
    with BlockingClient(dev.address, api_key=key) as client:
        client.register(TRIP / "trip.yaml")
        run_id = stuck_trip(client, tags=["customer-1042"])
    page = browser.new_page(viewport={"width": 1240, "height": 900}, device_scale_factor=1.5)
    page.goto(f"{dev.url}/runs/{run_id}")
    confirm(page, key=key)
    page.locator(".node").first.wait_for()
    page.evaluate("document.fonts.ready")
    page.mouse.move(0, 0)
    smaller = subprocess.check_output(["pngquant", "--nofs", "--speed=1", "-"], input=page.screenshot())
    Path(__file__).with_suffix(".png").write_bytes(smaller)
