"""Between protobuf enums and the words that events use: RUN_STATUS_WAITING_INPUT is `waiting-input`."""

from typing import Any

from flowkeel.v1 import common_pb2, compensation_pb2, key_pb2, run_pb2


class Words:
    def __init__(self, enum: Any) -> None:
        values = enum.DESCRIPTOR.values
        prefix = values[0].name.removesuffix("UNSPECIFIED")
        self.word: dict[int, str] = {
            value.number: value.name.removeprefix(prefix).lower().replace("_", "-") for value in values[1:]
        }
        self.number: dict[str, Any] = {word: number for number, word in self.word.items()}


RUN_STATUS = Words(common_pb2.RunStatus)
COMPENSATION_STATUS = Words(common_pb2.CompensationStatus)
NODE_STATUS = Words(run_pb2.NodeStatus)
ATTENTION = Words(run_pb2.Attention)
WAITS_FOR = Words(run_pb2.WaitsFor)
FORK_MODE = Words(run_pb2.ForkMode)
EFFECT_STATE = Words(run_pb2.EffectState)
ENTRY_STATE = Words(compensation_pb2.EntryState)
SCOPE = Words(key_pb2.Scope)
