"""Refuses a command line that holds an option which would have no effect."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from typer.core import TyperCommand, TyperOption

from flowkeel.cli import environment_variables

# These options refuse an empty value. It usually comes from an unset shell variable, and ignoring it would
# widen what the command acts on.
_NAMES: Final = ("--workflow", "--tag", "--interrupt", "--idempotency-key", "--signal-id", "--digest")
_ALTERNATIVES: Final = (
    ("--json", "--mermaid"),
    ("--json", "--quiet"),
    ("--entry", "--terminate"),
    ("--entry", "--interrupt"),
    ("--terminate", "--interrupt"),
    ("--nats", "--nats-port"),
)
_TO_REACH_NATS: Final = ("user", "password", "token", "credentials-file", "tls-ca", "tls-cert", "tls-key")
# Each row has an option, the option that it needs, and the commands in which it needs it. () means all.
_NEEDS: Final[tuple[tuple[str, str, tuple[str, ...]], ...]] = (
    ("--metrics-ids", "--metrics", ()),
    *((f"--nats-{name}", "--nats", ()) for name in _TO_REACH_NATS),
    ("--nats-user", "--nats-password", ()),
    ("--nats-password", "--nats-user", ()),
    *((f"--nats-{name}", "--nats", ("scheduler",)) for name in ("max-age-s", "max-bytes", "replicas")),
    # These two services call no other, so these options alone do nothing. Without --tls-cert they would
    # serve plaintext to someone who asked for TLS.
    *((name, "--tls-cert", ("planner", "compensation")) for name in ("--tls-ca", "--tls-server-name")),
)


class StrictCommand(TyperCommand):
    """Refuses an option that has no effect, but only if it was typed on the command line.

    An environment variable is not refused for that, since it may be meant for another command.
    """

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._options = {
            max(each.opts, key=len): each for each in self.params if isinstance(each, TyperOption)
        }
        for name, option in self._options.items():
            option.envvar = environment_variables.name_of(name)
            option.show_envvar = False  # the rule is stated once, in the top-level help

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = self._options
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        times = Counter(order)
        if self.get_help_option(ctx) not in times:
            for name, option in options.items():
                if times[option] > 1 and not (option.multiple or option.is_flag):
                    ctx.fail(f"{name} takes one value, and was given {times[option]} times; keep one")
                value = values.get(option.name)
                if name in _NAMES and "" in (value if isinstance(value, list) else [value]):
                    ctx.fail(f"{name}: expected a value, found an empty one; give one, or leave {name} out")
        environment_variables.ignore_kubernetes_links(options)
        ctx.default_map = environment_variables.empty_values(options)
        rest = super().parse_args(ctx, args)
        typed = {name for name, option in options.items() if option in times}
        in_force = {name for name, option in options.items() if _is_set(ctx, option)}
        for fault in _faults(self.name, typed & in_force, in_force):
            ctx.fail(fault)
        environment_variables.check_spelling(ctx, set(options) - in_force)
        return rest


def _is_set(ctx: Any, option: TyperOption) -> bool:
    value = ctx.params.get(option.name)
    return ctx.get_parameter_source(option.name).name != "DEFAULT" and value is not False and value != ""


def _faults(command: str | None, typed: set[str], in_force: set[str]) -> Iterator[str]:
    def source(name: str) -> str:
        return name if name in typed else f"{name} (from {environment_variables.name_of(name)})"

    for pair in _ALTERNATIVES:
        if in_force.issuperset(pair) and typed.intersection(pair):
            yield f"expected one of {' and '.join(map(source, pair))}, found both"
    for name, needed, commands in _NEEDS:
        if name in typed and needed not in in_force and (not commands or command in commands):
            yield f"{name} has no effect without {needed}; add {needed}, or leave {name} out"
    if command == "gateway" and "--service-token" in typed:
        yield "a gateway passes on each caller's key and has no rights of its own; leave --service-token out"
