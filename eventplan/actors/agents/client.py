"""What an agent asks of eventplan, and what it tells."""

import asyncio
from pathlib import Path
from typing import Any

from eventplan.actors.agents import questions
from eventplan.actors.agents.meter import Meter
from eventplan.actors.agents.sdk import RequestError
from eventplan.actors.agents.wire import field, note, tables, text

_INVALID_PARAMETERS = -32602
_NO_OPTION = {"outcome": {"outcome": "cancelled"}}
MAX_WORDS_CHARS = 20_000


class Client:
    def __init__(self, request: dict[str, Any], meter: Meter) -> None:
        self._roots = [Path(root).resolve() for root in request["roots"]]
        self._allow: list[str] = request["allow"]
        # Each is given once. An agent that asks again has not been helped by it.
        self._replies: dict[str, str] = dict(request["replies"])
        self._meter = meter
        self._kinds: dict[str, str] = {}
        self._titles: dict[str, str] = {}
        self._message: str | None = None
        # A session that is loaded tells its whole past first.
        self.is_listening = False
        self.agent = ""
        self.stop = asyncio.Event()
        self.question: str | None = None
        # Its last message.
        self.words = ""
        self._is_between_messages = True

    @property
    def has_worked(self) -> bool:
        return bool(self.words or self._kinds or self._titles)

    async def serve(self, method: str, params: Any, _: bool) -> object:
        match method:
            case "session/request_permission":
                return self._permission(params)
            case "elicitation/create":
                return self._form(params)
            case "fs/read_text_file":
                return {"content": self._read(params["path"], params.get("line"), params.get("limit"))}
            case "fs/write_text_file":
                file = self._file("edit", params["path"])
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(params["content"].encode())
                return {}
        raise RequestError.method_not_found(method)

    def _reply_to(self, question: str) -> str | None:
        """None if a person must be asked, which ends the turn."""
        if question in self._replies:
            return self._replies.pop(question)
        if not self.stop.is_set():
            self.question = question
            self.stop.set()
        return None

    def _form(self, request: object) -> object:
        if (answer := self._reply_to(questions.of_a_form(request))) is None:
            return {"action": "cancel"}
        content = questions.form_filled(request, answer)
        return {"action": "accept", "content": content} if content else {"action": "decline"}

    def _refusal(self, tool: str, paths: list[str]) -> str | None:
        for path in paths:
            if not any(Path(path).resolve().is_relative_to(root) for root in self._roots):
                return f"{path} is outside the sandbox"
        return None if tool in self._allow else f"the plan does not allow `{tool}`"

    def _permission(self, request: object) -> object:
        call = field(request, "toolCall")
        known_as = text(call, "toolCallId") or ""
        tool = text(call, "kind") or self._kinds.get(known_as, "other")
        title = text(call, "title") or self._titles.get(known_as)
        paths = _paths(call)
        choices = questions.choices_in(request)
        # A choice that is about no kind of tool is for a person, whatever `allow` says.
        refusal = self._refusal(tool, paths) if paths or tool != "other" or not choices else None
        if choices and refusal is None:
            answer = self._reply_to(questions.of_a_choice(title, choices))
            chosen = answer and questions.choice_made(choices, answer)
            if answer is None:
                return _NO_OPTION
            refusal = None if chosen else "the answer names none of its options"
        note("permission", tool=tool, title=title, allowed=refusal is None, reason=refusal)
        if choices and refusal is None:
            return {"outcome": {"outcome": "selected", "optionId": chosen}}
        # "Always" is the last resort: the agent may remember it beyond this plan.
        wanted = ("reject_once", "reject_always") if refusal else ("allow_once", "allow_always")
        fitting = [option for kind in wanted for option in tables(request, "options") if option.get("kind") == kind]
        if self.stop.is_set() or not fitting:
            return _NO_OPTION
        return {"outcome": {"outcome": "selected", "optionId": fitting[0].get("optionId")}}

    def _file(self, tool: str, path: str) -> Path:
        refusal = self._refusal(tool, [path])
        note("permission", tool=tool, title=path, allowed=refusal is None, reason=refusal)
        if refusal:
            raise RequestError(_INVALID_PARAMETERS, refusal)
        return Path(path)

    def _read(self, path: str, line: int | None, limit: int | None) -> str:
        try:
            lines = self._file("read", path).read_bytes().splitlines(keepends=True)
        except FileNotFoundError:
            # It reads a file before it writes it, and takes any error for fatal, so it could never make a new one.
            if self.agent == "gemini-cli":
                return ""
            raise RequestError.resource_not_found(path) from None
        return b"".join(lines[max(line or 1, 1) - 1 :][:limit]).decode()

    def hear(self, update: object) -> None:
        if not self.is_listening:
            return
        match text(update, "sessionUpdate"):
            case "usage_update":
                self._meter.read_update(update)
            case "agent_message_chunk" if said := text(update, "content", "text"):
                self._say(said, text(update, "messageId"))
            case "tool_call" | "tool_call_update" as kind:
                self._tool_call(update, is_new=kind == "tool_call")

    def _say(self, said: str, message: str | None) -> None:
        if self._is_between_messages or message != self._message:
            print(end="" if self._is_between_messages or self.words.endswith("\n") else "\n")
            self.words = ""
        self._is_between_messages = False
        self._message = message
        self.words = (self.words + said)[-MAX_WORDS_CHARS:]
        print(said, end="", flush=True)

    def _tool_call(self, update: object, is_new: bool) -> None:
        known_as = text(update, "toolCallId") or ""
        tool = text(update, "kind")
        title = text(update, "title")
        if tool:
            self._kinds[known_as] = tool
        if title:
            self._titles[known_as] = title
        status = text(update, "status")
        note("tool_call", id=known_as, tool=tool, title=title, status=status, paths=_paths(update) or None)
        if is_new:
            self._is_between_messages = True
            print(f"\n[{tool or 'tool'}] {title}", flush=True)


def _paths(call: object) -> list[str]:
    return [path for place in tables(call, "locations") if (path := text(place, "path"))]
