"""An operator finds runs that are set aside, and retries or ends them."""

import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from tests.console.support import act, ask, confirm, flowkeel_dev, gate, run_when

PAY = {"id": "pay", "typeId": "t.echo", "compensation": {"nodeTypeId": "t.echo"}, "next": "gate"}


def test_a_corrupt_run_shows_its_cause_and_can_be_ended(page, tmp_path):
    path = tmp_path / "flowkeel.db"
    with flowkeel_dev(tmp_path, arguments=["--database", f"sqlite://{path}"]) as dev:
        dev.client.register({"id": "main", "nodes": [PAY, gate()]})
        run_id = dev.client.start("main").run_id
        run_when(dev.client, run_id, lambda run: run.interrupts)
        dev.stop()
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE log SET data = x'ff' WHERE first_record = 0")
            database.execute("UPDATE runs SET wake_at_ms = 0")
        dev.start()

        page.goto(f"{dev.url}/attention")
        listed = page.get_by_role("region", name="Set aside")
        expect(listed).to_contain_text("is corrupt")
        listed.get_by_role("link", name="main").click()
        expect(page.locator("#waits")).to_contain_text("It is set aside")
        dialog = ask(page, "Try again")
        confirm(dialog)
        expect(dialog.get_by_role("alert")).to_contain_text("is corrupt")
        dialog.get_by_role("button", name="Back").click()
        act(page, "End", justification="settled by hand")

        expect(page.locator(".note.bad", has_text="may have taken effect: pay")).to_be_visible()
        expect(page.locator(".note.bad")).to_have_count(1)
        assert dev.client.get_run(run_id).status == "cancelled"
