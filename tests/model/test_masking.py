import json

from flowkeel.model.masking import MASK, Secrets


def test_a_secret_is_masked_in_strings_keys_and_numbers():
    secrets = Secrets([{"token": "s3cret", "pins": [4711]}])
    value = {"Bearer s3cret": ["s3cret", 4711, "pin 4711", 47, True, None], "token": "plain"}
    assert secrets.scrub(value) == {
        f"Bearer {MASK}": [MASK, MASK, f"pin {MASK}", 47, True, None],
        "token": "plain",
    }
    assert value["Bearer s3cret"][0] == "s3cret"


def test_overlapping_secrets_leave_no_part_and_the_mask_is_not_masked():
    assert Secrets(["abcd", "cdef", "RED"]).scrub_text("<abcdef> RED") == f"<{MASK}> {MASK}"


def test_a_quoted_secret_is_found():
    secret = 'pä"ss\n'
    for quoted in (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)):
        assert Secrets([secret]).scrub_text(quoted)[1:-1] == MASK


def test_keys_that_mask_alike_keep_their_members():
    scrubbed = Secrets(["one", "two"]).scrub({"one": 1, "two": 2, MASK: 3})
    assert sorted(scrubbed.values()) == [1, 2, 3]
    assert all(key.startswith(MASK) for key in scrubbed)


def test_values_that_occur_everywhere_are_no_secrets():
    assert not Secrets(["", None, True, [], {}])
    assert Secrets([1]).scrub(True) is True


def test_a_message_that_was_cut_inside_a_secret_shows_no_part_of_it():
    secrets = Secrets(["key-key-0123456789", "other"])
    assert secrets.scrub_message("other, key-key-key-01…") == f"{MASK}, key-{MASK}…"
    assert secrets.scrub_message("other, key-9…") == f"{MASK}, key-9…"


def test_the_credentials_of_an_authorization_header_are_a_secret_too():
    assert Secrets(["Bearer abc.def"]).scrub_text("Bearer token abc.def") == f"Bearer token {MASK}"
    assert Secrets(["basic plan for two"]).scrub_text("a plan for two") == "a plan for two"
