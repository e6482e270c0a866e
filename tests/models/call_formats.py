"""Random calls, each family's way of writing them, and a model that splits its stream anywhere."""

import json
from itertools import pairwise

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import StructuredTool


class Splitting(BaseChatModel):
    """Scripted: it streams the tokens that `play` gives it, and after that only "Done."."""

    tokens: tuple[str, ...] = ()

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, *_, **__):
        raise NotImplementedError("This model only streams.")

    def _stream(self, *_, **__):
        tokens, self.tokens = self.tokens or ["Done."], ()
        for token in tokens:
            yield ChatGenerationChunk(message=AIMessageChunk(token))

    def play(self, agent, text, cuts=(), question="Go."):
        """What a stream shows of the first step, and the reply that the thread keeps."""
        self.tokens = tuple(text[a:b] for a, b in pairwise(sorted({0, *cuts, len(text)})))
        parts = list(agent.stream(question, stream_mode=["messages", "values"]))
        reply = next(m for m in parts[-1][1]["messages"] if isinstance(m, AIMessage))
        chunks = [part[0] for mode, part in parts if mode == "messages"]
        steps = [part[1]["langgraph_step"] for mode, part in parts if mode == "messages"]
        return "".join(c.text for c, at in zip(chunks, steps, strict=True) if at == steps[0]), reply


NAMES = ["find", "shop.stock.find", "web-search", "größe"]
PIECES = [
    *("a", "Z", " ", "\n", "\\", '"', "'", "é", "語", "🙂", "{", "}", "[", ")", ",", "7"),
    *("`", "```", "<tool_call>", "</tool_call>", "<think>", "</think>", "[TOOL_CALLS]"),
    *("<|python_tag|>", "\nAction: find", "\nObservation:", "<function=find>"),
    *("</parameter>a", "</function>a"),
    *("</arg_value>a", "<|end|>", "<|channel|>", "<tool_call|>", "<|im_end|>", "&amp;"),
]  # fmt: skip
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "data": {"type": "object"}}}
TOOLS = [
    StructuredTool(name=name, description="Find.", args_schema=SCHEMA, func=lambda **_: "found")
    for name in NAMES
]


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(6)))


def random_value(rng, depth=0):
    scalars = [random_text(rng), rng.randint(-99, 99), rng.uniform(-9, 9), True, False, None]
    if depth > 2 or rng.random() < 0.5:
        return rng.choice(scalars)
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if rng.random() < 0.5 else {random_text(rng): item for item in items}


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def objects(calls, name="name", arguments="arguments"):
    return [{name: call[0], arguments: call[1]} for call in calls]


def as_xml(name, args):
    values = {"text": args["text"], "data": dumps(args["data"])}
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def as_python(name, args):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in args.items())})"


def as_openai(name, args):
    return {"id": "1", "type": "function", "function": {"name": name, "arguments": dumps(args)}}


def as_gemma(value, quote='<|"|>'):
    if isinstance(value, dict):
        keys = [key if key.isalpha() else as_gemma(key, quote) for key in value]
        return (
            "{"
            + ",".join(
                f"{k}:{as_gemma(v, quote)}" for k, v in zip(keys, value.values(), strict=True)
            )
            + "}"
        )
    if isinstance(value, list):
        return f"[{','.join(as_gemma(item, quote) for item in value)}]"
    return f"{quote}{value}{quote}" if isinstance(value, str) else dumps(value)


def as_tags(form, args):
    return "".join(
        form.format(key, value if key == "text" else dumps(value), dumps(key == "text"))
        for key, value in args.items()
    )


def as_k3(tag, attributes, inside):
    return f"<|open|>{tag}{attributes}<|sep|>{inside}<|close|>{tag}<|sep|>"


def as_k3_arguments(args):
    text = as_k3("argument", ' key="text" type="string"', args["text"])
    return text + as_k3("argument", ' key="data" type="object"', dumps(args["data"]))


def each(write, before="", after=""):
    return lambda calls: before + "".join(write(*call) for call in calls) + after


def listed(before, after="", *keys):
    return lambda calls: before + dumps(objects(calls, *keys)) + after


GLM = "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n"
INVOKE = '<parameter name="{}">{}</parameter>\n'
DSML = '<｜DSML｜parameter name="{0}" string="{2}">{1}</｜DSML｜parameter>\n'
CDATA = '<param name="{}"><![CDATA[{}]]></param>'
STEP = '<steptml:parameter name="{}">{}</steptml:parameter>'
DEEPSEEK = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
RENDERERS = {
    "hermes": lambda cs: "\n".join(f"<tool_call>\n{dumps(c)}\n</tool_call>" for c in objects(cs)),
    "hermes, as Python": lambda cs: "".join(f"<tool_call>{c}</tool_call>" for c in objects(cs)),
    "hermes, sloppy": lambda cs: "".join(
        f"<tool_call>{{name: {dumps(n)} arguments: {json.dumps(a)},}}" for n, a in cs
    ),
    "qwen": lambda cs: "\n".join(as_xml(*call) for call in cs),
    "mistral": lambda cs: f"[TOOL_CALLS] {dumps(objects(cs))}",
    "mistral, newer": lambda cs: "".join(f"[TOOL_CALLS]{n}[ARGS]{dumps(a)}" for n, a in cs),
    "llama": lambda cs: "<|python_tag|>" + "; ".join(map(dumps, objects(cs, "name", "parameters"))),
    "llama, tagged": lambda cs: "".join(f"<function={n}>{dumps(a)}</function>" for n, a in cs),
    "python": lambda cs: f"[{', '.join(as_python(*call) for call in cs)}]",
    "openai": lambda cs: dumps({"role": "assistant", "tool_calls": [as_openai(*c) for c in cs]}),
    "bare": lambda cs: json.dumps(objects(cs), indent=2),
    "fenced": lambda cs: f"```json\n{dumps(objects(cs))}\n```",
    "action": lambda cs: "\n".join(map(dumps, objects(cs, "action", "action_input"))),
    "react": lambda cs: "\n".join(f"Action: {n}\nAction Input: {dumps(a)}" for n, a in cs),
    "other tags": each(lambda n, a: f"<tools>\n{dumps({'name': n, 'arguments': a})}\n</tools>\n"),
    "granite": listed("<|tool_call|>"),
    "nemotron": listed("<TOOLCALL>", "</TOOLCALL>"),
    "phi": listed("functools"),
    "internlm": listed("<|action_start|><|plugin|>\n", "<|action_end|>", "name", "parameters"),
    "cohere": listed("<|START_ACTION|>", "<|END_ACTION|>", "tool_name", "parameters"),
    "apertus": lambda cs: f"<|tools_prefix|>{dumps([{n: a} for n, a in cs])}<|tools_suffix|>",
    "olmo": each(lambda n, a: as_python(n, a) + "\n", "<function_calls>", "</function_calls>"),
    "lfm": each(lambda n, a: f"<|tool_call_start|>[{as_python(n, a)}]<|tool_call_end|>"),
    "seed": each(lambda n, a: f"<seed:tool_call>{as_xml(n, a)[11:-12]}</seed:tool_call>"),
    "gemma": each(lambda n, a: f"<|tool_call>call:{n}{as_gemma(a)}<tool_call|>"),
    "functiongemma": each(
        lambda n, a: f"<start_function_call>call:{n}{as_gemma(a, '<escape>')}<end_function_call>"
    ),
    "glm": each(lambda n, a: f"<tool_call>{n}\n{as_tags(GLM, a)}</tool_call>"),
    "minimax": each(
        lambda n, a: f'<invoke name="{n}">\n{as_tags(INVOKE, a)}</invoke>\n',
        "<minimax:tool_call>\n",
        "</minimax:tool_call>",
    ),
    "dsml": each(
        lambda n, a: f'<｜DSML｜invoke name="{n}">\n{as_tags(DSML, a)}</｜DSML｜invoke>\n',
        "<｜DSML｜function_calls>\n",
        "</｜DSML｜function_calls>",
    ),
    "deepseek": each(
        lambda n, a: f"<｜tool▁call▁begin｜>{n}<｜tool▁sep｜>{dumps(a)}<｜tool▁call▁end｜>",
        *DEEPSEEK,
    ),
    "deepseek, older": each(
        lambda n, a: (
            f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{n}\n"
            f"```json\n{dumps(a)}\n```<｜tool▁call▁end｜>"
        ),
        *DEEPSEEK,
    ),
    "kimi": each(
        lambda n, a: (
            f"<|tool_call_begin|>functions.{n}:0"
            f"<|tool_call_argument_begin|>{dumps(a)}<|tool_call_end|>"
        ),
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
    ),
    "kimi k3": each(
        lambda n, a: as_k3("call", f' tool="{n}" index="1"', as_k3_arguments(a)),
        "<|open|>tools<|sep|>",
        "<|close|>tools<|sep|>",
    ),
    "kimi k3, json": each(
        lambda n, a: as_k3(
            "call", f' tool="{n}" index="1"', as_k3("json", ' type="object"', dumps(a))
        ),
        "<|open|>tools<|sep|>",
        "<|close|>tools<|sep|>",
    ),
    "minicpm": each(lambda n, a: f'<function name="{n}">{as_tags(CDATA, a)}</function>'),
    "step": each(
        lambda n, a: (
            f'<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="{n}">'
            f"{as_tags(STEP, a)}</steptml:invoke><｜tool_call_end｜>"
        ),
        "<｜tool_calls_begin｜>",
        "<｜tool_calls_end｜>",
    ),
    "solar": each(
        lambda n, a: (
            f"<|tool_call:begin|>k3x9<|tool_call:name|>{n}"
            f"<|tool_call:args|>{dumps(a)}<|tool_call:end|>"
        ),
        "<|begin|>assistant<|tool_calls|>",
    ),
    "gigachat": lambda cs: "\n".join(f"function call<|role_sep|>\n{dumps(c)}" for c in objects(cs)),
    "functionary": each(lambda n, a: f">>>{n}\n{dumps(a)}"),
    "mistral, without its tokens": each(lambda n, a: n + dumps(a)),
    "harmony": each(
        lambda n, a: (
            f"<|start|>assistant<|channel|>commentary to=functions.{n} <|constrain|>json"
            f"<|message|>{dumps(a)}<|call|>"
        )
    ),
    "harmony, recipient first": each(
        lambda n, a: (
            f"<|start|>assistant to=functions.{n}<|channel|>commentary json"
            f"<|message|>{dumps(a)}<|call|>"
        )
    ),
}


def random_calls(rng):
    return [
        (rng.choice(NAMES), {"text": random_text(rng), "data": {"v": random_value(rng)}})
        for _ in range(rng.randint(1, 3))
    ]
