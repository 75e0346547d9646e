"""From a TurnSpec to the NewTurn that the store accepts."""

import asyncio

from offpath import jsontext
from offpath.errors import InvalidRequest
from offpath.formats.blobs import TurnOptions
from offpath.ids import digest, new_id
from offpath.settings import Settings
from offpath.store.turns import Bounds, NewTurn, TurnBlobs, new_entry
from offpath.store.work import milliseconds
from offpath.toolkit import Toolbox, client_tool
from offpath.toolkit.definitions.schema_tools import QUICK_SCHEMA_BYTES
from offpath.turns.messages import check_length, stored_message
from offpath.turns.spec import Framing, OptionsSpec, TurnSpec
from offpath.turns.targets import Targets

MAX_CLIENT_TOOLS_BYTES = 256 * 1024
DEFAULT_WORKING_SECONDS = 3600  # On top of the slowest tool's timeout.
CHECKS_SECONDS = 60  # The time that a step gets on top of the model's timeout, mostly for hooks.
ENDINGS = ("turn.completed", "turn.failed", "turn.cancelled")


class TurnBuilder:
    """Make one per process. Its methods raise InvalidRequest."""

    def __init__(self, settings: Settings, toolbox: Toolbox, targets: Targets) -> None:
        self._settings = settings
        self._targets = targets
        self._chat_tools = {name: tool for name, tool in toolbox.tools.items() if tool.options.chat}
        slowest = max((tool.options.timeout for tool in self._chat_tools.values()), default=0)
        self.bounds = Bounds(
            step_timeout=milliseconds(settings.model_timeout + CHECKS_SECONDS),
            turn_timeout=milliseconds(settings.turn_timeout or DEFAULT_WORKING_SECONDS + slowest),
            max_backlog=settings.max_backlog,
        )

    async def build(self, spec: TurnSpec) -> NewTurn:
        """To make the request idempotent, set `key` and `fingerprint` on the result."""
        message = stored_message(spec.message, self._settings, "message")
        entry = new_entry(message.entry)
        options = await self.options_blob(spec.options)
        blobs = TurnBlobs(options=options, context=self._targets.tool_context(spec.origin, spec.vars))
        if spec.metadata:
            blobs["metadata"] = jsontext.dumps(spec.metadata)
        webhook = None
        if spec.webhook_url is not None:
            webhook, blobs["target"] = self._targets.webhook(
                spec.tenant, spec.origin, spec.webhook_url, _events(spec), spec.envelope
            )
        elif spec.webhook_events:
            raise InvalidRequest([("webhook_events", "it needs a webhook_url")])
        shared = [spec.vars, spec.metadata, spec.webhook_url, spec.webhook_events]
        turn: NewTurn = {
            "id": new_id("turn"),
            "tenant": spec.tenant,
            "conversation": spec.conversation_id or new_id("conv"),
            "message": jsontext.dumps(message.text),
            "attachments": message.attachments,
            "entry": entry,
            "blobs": blobs,
            "options_digest": digest(options + jsontext.dumps(shared)),
            "webhook": webhook,
            "if_busy": spec.if_busy,
            "key": None,
            "fingerprint": None,
            "size": 2 * len(entry["members"]) + sum(len(blob) for blob in blobs.values() if isinstance(blob, bytes)),
            "bounds": self.bounds,
        }
        if spec.framing:
            _add_framing(turn, spec.framing)
        return turn

    async def options_blob(self, spec: OptionsSpec) -> bytes:
        options: TurnOptions = {"stream": True} if spec.stream else {}
        if spec.system is not None:
            check_length(spec.system, self._settings, "system")
            options["system"] = spec.system or None
        if spec.tools is not None:
            if unknown := [name for name in spec.tools if name not in self._chat_tools]:
                raise InvalidRequest([("tools", f"there is no tool named {name!r} for chat") for name in unknown])
            options["tools"] = sorted(set(spec.tools))
        if spec.client_tools:
            size = len(jsontext.dumps(spec.client_tools))
            if size > MAX_CLIENT_TOOLS_BYTES:
                raise InvalidRequest([("client_tools", f"they are over {MAX_CLIENT_TOOLS_BYTES // 1024} KB as JSON")])
            if size > QUICK_SCHEMA_BYTES:
                await asyncio.to_thread(self._check_client_tools, spec)
            else:
                self._check_client_tools(spec)
            options["client_tools"] = list(spec.client_tools)
        return jsontext.dumps(options)

    def _check_client_tools(self, spec: OptionsSpec) -> None:
        taken = set(self._chat_tools if spec.tools is None else spec.tools)
        for position, declared in enumerate(spec.client_tools):
            name = declared["name"]
            try:
                if name in taken:
                    raise ValueError(f"another tool in this turn is named {name!r}")
                client_tool(name, declared["description"], declared["parameters"])
            except ValueError as fault:
                raise InvalidRequest([(f"client_tools[{position}]", str(fault))]) from None
            taken.add(name)


def _add_framing(turn: NewTurn, framing: Framing) -> None:
    earlier, later, turn["follows"], turn["segment"], turn["attempt"] = framing
    turn["earlier"], turn["later"] = [*map(new_entry, earlier)], [*map(new_entry, later)]
    turn["size"] += len(framing.segment) + sum(len(entry["members"]) for entry in (*turn["earlier"], *turn["later"]))


def _events(spec: TurnSpec) -> list[str]:
    """A list with no final event is added to the defaults, so asking for progress still delivers the answer."""
    asked = list(spec.webhook_events or ())
    return asked if any(event in ENDINGS for event in asked) else [*ENDINGS, "turn.needs_input", *asked]
