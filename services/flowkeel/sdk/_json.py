"""Users' Python values as JSON text, refusing what JSON cannot hold."""

import json
from decimal import Decimal

import msgspec

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import encode
from flowkeel.sdk._hints import pydantic_support

# `default` is called for each Decimal.
_refuse_non_finite = json.JSONEncoder(
    allow_nan=False, check_circular=False, default=lambda number: 0 if number.is_finite() else float("nan")
).encode


def json_text(value: object, what: str) -> str:
    """The refusal names `what` and the cause, and never the value."""
    try:
        try:
            text = encode(value).decode()
        except TypeError:
            if (support := pydantic_support()) is None:
                raise
            value = msgspec.to_builtins(value, builtin_types=[Decimal], str_keys=True, enc_hook=support.dump)
            text = encode(value).decode()
        if "null" in text and value is not None:  # which is also how NaN and infinity were written
            _refuse_non_finite(msgspec.to_builtins(value, builtin_types=[Decimal], str_keys=True))
    except TypeError as error:
        cause = f"found what it cannot hold ({error})"
    except UnicodeError:
        cause = "found text with a lone surrogate"
    except ValueError:
        cause = "found NaN, an infinity or an integer of thousands of digits"
    except RecursionError:
        cause = "found a value that holds itself or is nested too deeply"
    else:
        return text
    raise FlowkeelError("validation_error", f"{what}: expected JSON, {cause}")
