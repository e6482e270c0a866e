"""Loopback imitations of the hosted providers, for their real LangChain clients.

    with Anthropic([calls(("add", {"a": 1, "b": 2})), "It is 3."]) as server:
        create_agent(server.model(), [add]).invoke("Go.")
        assert server.asked[1].items[-1] == Item("result", "3", id=...)

Each reads its provider's format into an `Asked`, answers 400 where that provider's rules say so,
and plays the next reply: text, a `Reply`, a `Failure`, a `Silence`, None to drop the connection, or
a function from the `Asked` to one.
"""

import hashlib
import itertools
import json
import re
import struct
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


@dataclass
class Reply:
    text: str = ""
    calls: Sequence[tuple[str, Any]] = ()
    finish: str | None = None
    """The provider's word for how it ended, if that is not the usual one."""
    extra: dict = field(default_factory=dict)
    """More fields for the provider's message."""


@dataclass
class Failure:
    status: int
    message: str = "Try later."
    code: str | None = None
    retry_after: str | None = None
    is_in_stream: bool = False
    """It comes after a status of 200: as an event, or as the body if nothing is streamed."""


@dataclass
class Silence:
    """No reply comes, for as long as the client waits."""

    then: Callable[[], Any]
    after_headers: bool = False
    is_hung_up: threading.Event = field(default_factory=threading.Event)


def calls(*pairs):
    return Reply(calls=pairs)


class Item(NamedTuple):
    kind: str
    """user, assistant, thinking, call or result; or the type of a block that is none of them."""
    text: str = ""
    """Of a call, its arguments. Of thinking, its signature."""
    id: str = ""
    name: str = ""


@dataclass
class Asked:
    system: Any
    tools: list
    choice: Any
    items: list[Item]
    body: dict = field(default_factory=dict)
    port: int = 0
    """The client's, which tells one connection from another."""

    @property
    def said(self):
        """All but the thinking, which a request may leave out."""
        return [item for item in self.items if item.kind != "thinking"]

    def signature(self, upto=None):
        before = [item for item in self.items[:upto] if item.kind != "thinking"]
        return hashlib.sha256(json.dumps([self.system, self.tools, before]).encode()).hexdigest()


class Provider:
    too_long = "This model's maximum context length is 8192 tokens."

    def __init__(self, replies=(), *, window=None):
        """`window` is in bytes of the request."""
        self.replies, self.window = iter(replies), window
        self.asked: list[Asked] = []
        self.broken_rules: list[str] = []
        self._numbers = itertools.count(100_000_000)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def new_id(self):
        return str(next(self._numbers))

    def next_reply(self, asked):
        if broken := next(self.faults(asked), None):
            self.broken_rules.append(broken)
            return Failure(400, broken)
        if self.window and len(json.dumps(asked.body)) > self.window:
            return Failure(400, self.too_long)
        reply = next(self.replies, Failure(400, "The script has run out."))
        reply = reply(asked) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    def faults(self, asked):
        if asked.choice and not asked.tools:
            yield "a tool choice without tools"
        waiting = []
        for at, item in enumerate(asked.items):
            if item.kind == "call":
                waiting.append(item.id)
                if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", item.name):
                    yield f"a call named {item.name!r}"
            elif item.kind == "result":
                if item.id not in waiting:
                    yield "a result without a call"
                waiting.remove(item.id)
            elif item.kind == "user" and waiting:
                yield "a call without a result"
            elif item.kind == "thinking" and item.text != asked.signature(at):
                yield "thinking that was signed in another conversation"
        if waiting:
            yield "a call without a result"

    def error(self, failure):
        return {"error": {"message": failure.message, "type": failure.code, "code": failure.code}}

    def error_event(self, failure):
        return self.error(failure)

    def encoded(self, event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()


def _text(content):
    if isinstance(content, list):
        return "".join(block.get("text", f"[{block.get('type')}]") for block in content)
    return content or ""


def _call(id, name, arguments):
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    return Item("call", json.dumps(arguments, sort_keys=True), id, name)


def _written(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _in_pieces(call, step):
    arguments, index = call["function"]["arguments"], {"index": call.get("index")}
    yield {**call, **index, "function": {**call["function"], "arguments": ""}}
    for at in range(0, len(arguments), step):
        yield {**index, "function": {"arguments": arguments[at : at + step]}}


class OpenAI(Provider):
    """Chat completions."""

    indexes = True
    """Whether a streamed call says which one it is."""
    token_length = None
    """The characters in each piece of a streamed text. By default it comes whole."""

    def model(self, **options):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(**{"model": "gpt-5", "api_key": "none", "base_url": self.url, **options})

    def read(self, body):
        system, items = [], []
        for message in body["messages"]:
            role, text = message["role"], _text(message.get("content"))
            if role in ("system", "developer"):
                system.append(text)
            elif role == "tool":
                items.append(Item("result", text, message["tool_call_id"]))
            elif text or not message.get("tool_calls"):
                items.append(Item(role, text))
            items += [_call(c["id"], **c["function"]) for c in message.get("tool_calls") or ()]
        return Asked(system, body.get("tools", []), body.get("tool_choice"), items)

    def faults(self, asked):
        yield from super().faults(asked)
        if "parallel_tool_calls" in asked.body and not asked.tools:
            yield "parallel_tool_calls without tools"
        for message in asked.body.get("messages", ()):
            if re.search(r"[\s<|\\/>]", message.get("name") or ""):
                yield f"a message from {message['name']!r}"
            if message["role"] != "user" and "[image_url]" in _text(message.get("content")):
                yield "an image that is not from the user"

    def write(self, reply, asked):
        message = {"role": "assistant", "content": reply.text, **reply.extra}
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": self.new_id(),
                    "type": "function",
                    "function": {"name": name, "arguments": _written(arguments)},
                }
                for name, arguments in reply.calls
            ]
        finish = reply.finish or ("tool_calls" if reply.calls else "stop")
        return {
            "id": self.new_id(),
            "model": asked.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
        }

    def events(self, whole):
        [choice] = whole["choices"]
        made = choice["message"].pop("tool_calls", ())
        made = [{**call, "index": at} if self.indexes else call for at, call in enumerate(made)]
        text, deltas = choice["message"]["content"], [choice["message"]]
        if step := self.token_length:
            tokens = [text[at : at + step] for at in range(0, len(text), step)]
            deltas = [{"role": "assistant", "content": token} for token in tokens]
            made = [piece for call in made for piece in _in_pieces(call, step)]
        for delta in [*deltas, *({"tool_calls": [call]} for call in made)]:
            yield {**whole, "usage": None, "choices": [{"index": 0, "delta": delta}]}
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield {**whole, "choices": [last]}


class Responses(OpenAI):
    too_long = "Your input exceeds the context window of this model."

    def model(self, **options):
        return super().model(use_responses_api=True, **options)

    def read(self, body):
        system, items = [], []
        for entry in body["input"]:
            if entry.get("type") == "function_call":
                items.append(_call(entry["call_id"], entry["name"], entry["arguments"]))
            elif entry.get("type") == "function_call_output":
                items.append(Item("result", _text(entry["output"]), entry["call_id"]))
            elif entry["role"] in ("system", "developer"):
                system.append(_text(entry["content"]))
            else:
                items.append(Item(entry["role"], _text(entry["content"])))
        return Asked(system, body.get("tools", []), body.get("tool_choice"), items)

    def write(self, reply, asked):
        part = reply.extra or {"type": "output_text", "text": reply.text, "annotations": []}
        said = {"type": "message", "id": f"msg_{self.new_id()}", "role": "assistant"}
        output = [{**said, "content": [part]}] if reply.text or reply.extra else []
        for name, arguments in reply.calls:
            ids = {"id": f"fc_{self.new_id()}", "call_id": self.new_id()}
            made = {"type": "function_call", "name": name, "arguments": _written(arguments)}
            output.append(made | ids)
        return {
            "id": f"resp_{self.new_id()}",
            "object": "response",
            "created_at": 0,
            "model": asked.body["model"],
            "status": "incomplete" if reply.finish else "completed",
            "incomplete_details": reply.finish and {"reason": reply.finish},
            "output": output,
            "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15},
        }

    def events(self, whole):
        yield {"type": "response.created", "response": {**whole, "output": [], "usage": None}}
        for index, item in enumerate(whole["output"]):
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            match item:
                case {"arguments": text}:
                    kind, key, empty = "function_call_arguments", "arguments", {"arguments": ""}
                case {"content": [{"refusal": text}]}:
                    kind, key, empty = "refusal", "refusal", {"content": []}
                case {"content": [{"text": text}]}:
                    kind, key, empty = "output_text", "text", {"content": []}
            yield {"type": "response.output_item.added", "item": item | empty, **place}
            for half in _halves(text):
                yield {"type": f"response.{kind}.delta", "delta": half, **place}
            yield {"type": f"response.{kind}.done", key: text, **place}
            yield {"type": "response.output_item.done", "item": item, **place}
        yield {"type": f"response.{whole['status']}", "response": whole}

    def error_event(self, failure):
        return {"type": "error", "code": failure.code, "message": failure.message}


class Mistral(OpenAI):
    too_long = "Prompt contains 9000 tokens, too large for model with 8192 maximum context length"

    def model(self, **options):
        from langchain_mistralai import ChatMistralAI

        given = {"model": "mistral-small", "api_key": "none", "base_url": self.url, **options}
        return ChatMistralAI(**given)

    def faults(self, asked):
        yield from Provider.faults(self, asked)
        for before, item in itertools.pairwise(asked.items):
            if (before.kind, item.kind) == ("result", "user"):
                yield "a user's message straight after a result"
            if item.kind == "assistant" and not item.text:
                yield "an empty reply"
            if item.kind == "call" and not re.fullmatch(r"[a-zA-Z0-9]{9}", item.id):
                yield f"a call with the id {item.id!r}"
        for message in asked.body["messages"]:
            for block in message["content"] if isinstance(message.get("content"), list) else ():
                if block["type"] not in ("text", "image_url") or "id" in block:
                    yield f"a block that it does not know: {block}"


class Anthropic(Provider):
    """Each reply begins with thinking that is signed against all that came before it."""

    too_long = "prompt is too long: 9000 tokens > 8192 maximum"

    def model(self, **options):
        from langchain_anthropic import ChatAnthropic

        given = {"api_key": "none", "base_url": self.url, "max_tokens": 1000, **options}
        return ChatAnthropic(model="claude-sonnet-4-6", **given)

    def read(self, body):
        items = []
        for message in body["messages"]:
            content = message["content"]
            for block in content if isinstance(content, list) else [{"text": content}]:
                match block:
                    case {"text": text}:
                        items.append(Item(message["role"], text))
                    case {"type": "tool_use"}:
                        items.append(_call(block["id"], block["name"], block["input"]))
                    case {"type": "tool_result"}:
                        items.append(Item("result", _text(block["content"]), block["tool_use_id"]))
                    case _:
                        items.append(Item(block["type"], block.get("signature", "")))
        return Asked(body.get("system"), body.get("tools", []), body.get("tool_choice"), items)

    def faults(self, asked):
        yield from super().faults(asked)
        if not all(message["content"] for message in asked.body["messages"]):
            yield "an empty message"

    def write(self, reply, asked):
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": asked.signature()}]
        blocks += [{"type": "text", "text": reply.text}] if reply.text else []
        blocks += [
            {"type": "tool_use", "id": f"toolu_{self.new_id()}", "name": name, "input": arguments}
            for name, arguments in reply.calls
        ]
        if reply.finish == "pause_turn":
            search = {"id": f"srvtoolu_{self.new_id()}", "name": "web_search", "input": {}}
            blocks.append({"type": "server_tool_use", **search})
        return {
            "id": f"msg_{self.new_id()}",
            "type": "message",
            "role": "assistant",
            "model": asked.body.get("model"),
            "content": blocks,
            "stop_reason": reply.finish or ("tool_use" if reply.calls else "end_turn"),
            "usage": {"input_tokens": 10, "output_tokens": 5},
            **reply.extra,
        }

    def events(self, whole):
        yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                start = {**block, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            else:
                parts = [key for key in block if key != "type"]
                start = block | dict.fromkeys(parts, "")
                deltas = [{"type": f"{key}_delta", key: block[key]} for key in parts]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        end = {key: whole.get(key) for key in ("stop_reason", "stop_sequence", "stop_details")}
        yield {"type": "message_delta", "delta": end, "usage": whole["usage"]}
        yield {"type": "message_stop"}

    def error(self, failure):
        return {"type": "error", **super().error(failure)}


class Gemini(Provider):
    too_long = "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."

    def model(self, **options):
        from langchain_google_genai import ChatGoogleGenerativeAI

        given = {"api_key": "none", "base_url": self.url, "vertexai": False, **options}
        return ChatGoogleGenerativeAI(model="gemini-2.5-flash", **given)

    def read(self, body):
        """A result is matched to its call by name."""
        items = []
        for message in body["contents"]:
            for part in message["parts"]:
                if made := part.get("functionCall"):
                    items.append(_call(made["name"], made["name"], made.get("args", {})))
                elif result := part.get("functionResponse"):
                    items.append(Item("result", json.dumps(result["response"]), result["name"]))
                else:
                    role = "assistant" if message["role"] == "model" else "user"
                    items.append(Item(role, part.get("text", "")))
        choice = body.get("toolConfig", {}).get("functionCallingConfig")
        return Asked(body.get("systemInstruction"), body.get("tools", []), choice, items)

    def write(self, reply, asked):
        parts = [{"text": reply.text}] if reply.text else []
        parts += [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]
        content = {"content": {"role": "model", "parts": parts}} if parts else {}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
        candidate = {"index": 0, "finishReason": reply.finish or "STOP", **content}
        return {"candidates": [candidate], "usageMetadata": usage, **reply.extra}

    def events(self, whole):
        yield whole

    def error(self, failure):
        return {"error": {"code": failure.status, "message": failure.message, "status": "FAILED"}}


class Bedrock(Provider):
    """The Converse API, with a model that signs its thinking."""

    too_long = "Input is too long for requested model."

    def model(self, max_retries=0, **options):
        import boto3
        from botocore.config import Config
        from langchain_aws import ChatBedrockConverse

        place = {"region_name": "us-east-1"}
        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
        config = Config(retries={"total_max_attempts": 1 + max_retries}, defaults_mode="legacy")
        runtime, control = (
            boto3.client(service, endpoint_url=self.url, config=config, **place, **keys)
            for service in ("bedrock-runtime", "bedrock")
        )
        given = {"client": runtime, "bedrock_client": control}
        given |= {"model": "anthropic.claude-sonnet-4-6", **options}
        return ChatBedrockConverse(**place, **given)

    def read(self, body):
        items = []
        for message in body["messages"]:
            for block in message["content"]:
                match block:
                    case {"toolUse": made}:
                        items.append(_call(made["toolUseId"], made["name"], made["input"]))
                    case {"toolResult": result}:
                        items.append(Item("result", _text(result["content"]), result["toolUseId"]))
                    case {"reasoningContent": {"reasoningText": thought}}:
                        items.append(Item("thinking", thought["signature"]))
                    case _:
                        items.append(Item(message["role"], block["text"]))
        config = body.get("toolConfig", {})
        return Asked(body.get("system"), config.get("tools", []), config.get("toolChoice"), items)

    def faults(self, asked):
        yield from super().faults(asked)
        if not asked.tools and any(item.kind == "call" for item in asked.items):
            yield "calls without a toolConfig"

    def write(self, reply, asked):
        thought = {"text": "Hm.", "signature": asked.signature()}
        blocks = [{"reasoningContent": {"reasoningText": thought}}]
        blocks += [{"text": reply.text}] if reply.text else []
        blocks += [
            {"toolUse": {"toolUseId": self.new_id(), "name": name, "input": arguments}}
            for name, arguments in reply.calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": reply.finish or ("tool_use" if reply.calls else "end_turn"),
            "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15},
            "metrics": {"latencyMs": 1},
        }

    def error(self, failure):
        kinds = {
            400: "Validation",
            429: "Throttling",
            500: "InternalServer",
            503: "ServiceUnavailable",
        }
        return {"__type": f"{kinds[failure.status]}Exception", "message": failure.message}

    def events(self, whole):
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(whole["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            match block:
                case {"toolUse": {"input": arguments, **start}}:
                    yield {"contentBlockStart": {"start": {"toolUse": start}, **place}}
                    deltas = [{"toolUse": {"input": half}} for half in _halves(_written(arguments))]
                case {"reasoningContent": {"reasoningText": thought}}:
                    deltas = [{"reasoningContent": {key: thought[key]}} for key in thought]
                case {"text": text}:
                    deltas = [{"text": half} for half in _halves(text)]
            yield from ({"contentBlockDelta": {"delta": delta, **place}} for delta in deltas)
            yield {"contentBlockStop": place}
        yield {"messageStop": {"stopReason": whole["stopReason"]}}
        yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}

    def error_event(self, failure):
        return {failure.code: {"message": failure.message}}

    def encoded(self, event):
        """A frame of AWS's event stream: two lengths, headers and JSON, with checksums."""
        [(name, fields)] = event.items()
        kind = "exception" if name.endswith("Exception") else "event"
        headers = b"".join(
            struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(text)) + text.encode()
            for key, text in ((":message-type", kind), (f":{kind}-type", name))
        )
        payload = json.dumps(fields).encode()
        frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))


PROVIDERS = [OpenAI, Responses, Anthropic, Gemini, Bedrock, Mistral]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # which keeps a connection for the next request
    disable_nagle_algorithm = True

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = provider.read(body)
        asked.body, asked.port = body, self.client_address[1]
        provider.asked.append(asked)
        reply = provider.next_reply(asked)
        is_streamed = body.get("stream") or self.path.endswith(("alt=sse", "converse-stream"))
        if reply is None:
            self.close_connection = True
        elif isinstance(reply, Silence):
            self._fall_silent(reply)
        elif isinstance(reply, Failure) and reply.is_in_stream and is_streamed:
            self._send(200, "text/event-stream", provider.encoded(provider.error_event(reply)), {})
        elif isinstance(reply, Failure) and reply.is_in_stream:
            self._send(200, "application/json", json.dumps(provider.error(reply)), {})
        elif isinstance(reply, Failure):
            wait = {"Retry-After": reply.retry_after} if reply.retry_after else {}
            self._send(reply.status, "application/json", json.dumps(provider.error(reply)), wait)
        elif is_streamed:
            events = provider.events(provider.write(reply, asked))
            self._send(200, "text/event-stream", b"".join(map(provider.encoded, events)), {})
        else:
            self._send(200, "application/json", json.dumps(provider.write(reply, asked)), {})

    def _fall_silent(self, silence):
        if silence.after_headers:
            self._send(200, "text/event-stream", b"", {"Content-Length": 1000})
        silence.then()
        with suppress(ConnectionError):
            self.rfile.read()
        silence.is_hung_up.set()

    def _send(self, status, kind, body, headers):
        body = body.encode() if isinstance(body, str) else body
        with suppress(ConnectionError):  # The client has timed out.
            self.send_response(status)
            for header in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
