import pytest


@pytest.fixture
def flowkeel(flowkeel, monkeypatch):
    """The sandbox, in which `t.work` and `t.undo` do nothing wherever a definition names them."""
    register, unmocked = flowkeel.register, {"t.work", "t.undo"}

    def registering(*definitions, **options):
        for type in [type for type in unmocked if type in repr(definitions)]:
            unmocked.remove(type)
            flowkeel.mock(type)
        return register(*definitions, **options)

    monkeypatch.setattr(flowkeel, "register", registering)
    return flowkeel
