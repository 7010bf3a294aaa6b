"""The tools, prompts and resources that the conformance scenarios call by name."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
META = "io.modelcontextprotocol/"
# The scenarios check only that these are there.
IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


@dataclass
class Call:
    """A request, and the ways back to its client."""

    params: Json
    notify: Callable[[str, Json], None]
    ask: Callable[[str, Json], Json]
    announce: Callable[[str], None]

    def meta(self, key: str) -> Any:
        return self.params.get("_meta", {}).get(key)

    def argument(self, name: str) -> Any:
        return self.params.get("arguments", {}).get(name)


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def says(words: str) -> Json:
    return {"content": [text(words)]}


def embedded(uri: str) -> Json:
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def form(**properties: Json) -> Json:
    return {"message": "Fill this in.", "requestedSchema": {"type": "object", "properties": properties}}


def sampling(prompt: str) -> Json:
    return {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}


STRING = {"type": "string"}
ELICIT = {"method": "elicitation/create", "params": form(name=STRING)}
SAMPLE = {"method": "sampling/createMessage", "params": sampling("Say something.")}
ROOTS = {"method": "roots/list", "params": {}}
TITLED = [{"const": "a", "title": "A"}, {"const": "b", "title": "B"}]
DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle={"type": "string", "enum": ["a", "b"]},
    titledSingle={"type": "string", "oneOf": TITLED},
    legacyEnum={"type": "string", "enum": ["a", "b"], "enumNames": ["A", "B"]},
    untitledMulti={"type": "array", "items": {"type": "string", "enum": ["a", "b"]}},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)


def log(call: Call) -> Json:
    is_wanted = call.meta(META + "logLevel") or not call.meta(META + "protocolVersion")
    for step in range(3 if is_wanted else 0):
        call.notify("notifications/message", {"level": "info", "data": f"Step {step}."})
        time.sleep(0.02)
    return says("Logged.")


def progress(call: Call) -> Json:
    token = call.meta("progressToken")
    for done in (0, 50, 100) if token is not None else ():
        call.notify("notifications/progress", {"progressToken": token, "progress": done, "total": 100})
        time.sleep(0.02)
    return says("Done.")


def elicits(params: Json) -> Callable[[Call], Json]:
    return lambda call: says(json.dumps(call.ask("elicitation/create", params)))


def rounds(*steps: Json, done: Json | None = None) -> Callable[[Call], Json]:
    """Asks each step's questions in a round of its own, and again until they are answered."""
    states = [f"round-{number}" for number in range(len(steps))]

    def run(call: Call) -> Json:
        state, answers = call.params.get("requestState", states[0]), call.params.get("inputResponses")
        if state not in states:
            raise RpcError(-32602, "That is no requestState of this server's.")
        step = states.index(state)
        if isinstance(answers, dict) and all(isinstance(answers.get(key), dict) for key in steps[step]):
            step += 1
        if step == len(steps):
            return done or says(f"state-ok: {json.dumps(answers)}")
        return {"resultType": "input_required", "inputRequests": steps[step], "requestState": states[step]}

    return run


def what_the_client_can(call: Call) -> Json:
    able = call.meta(META + "clientCapabilities")
    return rounds({name: ask for name, ask in [("elicitation", ELICIT), ("sampling", SAMPLE)] if name in able})(call)


def needs_sampling(call: Call) -> Json:
    if "sampling" not in call.meta(META + "clientCapabilities"):
        raise RpcError(-32021, "This needs sampling.", {"requiredCapabilities": {"sampling": {}}})
    return says("Sampling is there.")


def changes(kind: str) -> Callable[[Call], Json]:
    def run(call: Call) -> Json:
        call.announce(kind)
        return says("Announced.")

    return run


TOOLS: dict[str, Callable[[Call], Json]] = {
    "test_simple_text": lambda _: says("Text."),
    "test_image_content": lambda _: {"content": [IMAGE]},
    "test_audio_content": lambda _: {"content": [AUDIO]},
    "test_embedded_resource": lambda _: {"content": [embedded("test://embedded-resource")]},
    "test_multiple_content_types": lambda _: {"content": [text("Three."), IMAGE, embedded("test://mixed")]},
    "test_error_handling": lambda _: says("This tool always fails.") | {"isError": True},
    "test_tool_with_logging": log,
    "test_logging_tool": log,
    "test_tool_with_progress": progress,
    "test_sampling": lambda call: says(
        json.dumps(call.ask("sampling/createMessage", sampling(call.argument("prompt"))))
    ),
    "test_elicitation": elicits(form(username=STRING, email=STRING)),
    "test_elicitation_sep1034_defaults": elicits(DEFAULTS),
    "test_elicitation_sep1330_enums": elicits(ENUMS),
    "test_missing_capability": needs_sampling,
    "test_streaming_elicitation": rounds({"name": ELICIT}),
    "test_trigger_tool_change": changes("tools"),
    "test_trigger_prompt_change": changes("prompts"),
    "test_input_required_result_elicitation": rounds({"user_name": ELICIT}),
    "test_input_required_result_sampling": rounds({"capital_question": SAMPLE}),
    "test_input_required_result_list_roots": rounds({"client_roots": ROOTS}),
    "test_input_required_result_request_state": rounds({"confirm": ELICIT}),
    "test_input_required_result_multiple_inputs": rounds(
        {"user_name": ELICIT, "greeting": SAMPLE, "client_roots": ROOTS}
    ),
    "test_input_required_result_multi_round": rounds({"step1": ELICIT}, {"step2": ELICIT}),
    "test_input_required_result_tampered_state": rounds({"confirm": ELICIT}),
    "test_input_required_result_capabilities": what_the_client_can,
    "test_header": lambda call: says(str(call.argument("region"))),
}
PROPERTIES = {"test_header": {"region": {"type": "string", "x-mcp-header": "Region"}}}


def messages(*contents: Json) -> Json:
    return {"messages": [{"role": "user", "content": content} for content in contents]}


PROMPTS: dict[str, Callable[[Call], Json]] = {
    "test_simple_prompt": lambda _: messages(text("A prompt.")),
    "test_prompt_with_arguments": lambda call: messages(text(f"{call.argument('arg1')} {call.argument('arg2')}")),
    "test_prompt_with_embedded_resource": lambda call: messages(embedded(call.argument("resourceUri"))),
    "test_prompt_with_image": lambda _: messages(IMAGE),
    "test_input_required_result_prompt": rounds({"user_context": ELICIT}, done=messages(text("Thanks."))),
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Text."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}
TEMPLATE = "test://template/{id}/data"
CACHING = {"ttlMs": 0, "cacheScope": "private"}


def by_name(table: dict[str, Callable[[Call], Json]]) -> Callable[[Call], Json]:
    def run(call: Call) -> Json:
        if call.params.get("name") not in table:
            raise RpcError(-32602, "There is no such name.")
        return table[call.params["name"]](call)

    return run


def read(call: Call) -> Json:
    uri = call.params["uri"]
    found = {"text": uri} if uri.startswith(TEMPLATE.partition("{")[0]) else RESOURCES.get(uri)
    if found is None:
        raise RpcError(-32602, "There is no such resource.", {"uri": uri})
    return {"contents": [{"uri": uri} | found]} | CACHING


def listing(key: str, items: list[Json]) -> Callable[[Call], Json]:
    return lambda _: {key: [{"description": "For the conformance scenarios."} | item for item in items]} | CACHING


METHODS: dict[str, Callable[[Call], Json]] = {
    "tools/list": listing(
        "tools",
        [{"name": name, "inputSchema": {"type": "object", "properties": PROPERTIES.get(name, {})}} for name in TOOLS],
    ),
    "tools/call": by_name(TOOLS),
    "prompts/list": listing("prompts", [{"name": name} for name in PROMPTS]),
    "prompts/get": by_name(PROMPTS),
    "resources/list": listing("resources", [{"uri": uri, "name": uri} for uri in RESOURCES]),
    "resources/templates/list": listing("resourceTemplates", [{"uriTemplate": TEMPLATE, "name": "data"}]),
    "resources/read": read,
    "completion/complete": lambda _: {"completion": {"values": []}},
}
