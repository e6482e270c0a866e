"""The SmolLM models, and getting them into an Ollama."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

import ollama

from bootstrap.cache import cache_dir, locked
from bootstrap.console import Bar, SetupError, reason, say
from bootstrap.server import OLLAMA_ERRORS
from bootstrap.weights import Weights, converted
from glassloop.models.ollama.facts import MAX_WINDOW

TEMPLATES = Path(__file__).parent / "templates"
PARAMETERS = {"stop": ["<|im_end|>", "<|im_start|>"]}


@dataclass(frozen=True)
class Model:
    name: str
    weights: Weights
    template_file: str = "chat.gotmpl"

    @property
    def template(self) -> str:
        return (TEMPLATES / self.template_file).read_text(encoding="utf-8")


TINY = Model(
    "smollm2-135m",
    Weights(
        repo="HuggingFaceTB/SmolLM2-135M-Instruct",
        revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
        gigabytes=0.27,
        quantization="F16",
    ),
)
SMALL = Model(
    "smollm2-1.7b",
    Weights(
        repo="HuggingFaceTB/SmolLM2-1.7B-Instruct",
        revision="31b70e2e869a7173562077fd711b654946d38674",
        gigabytes=3.4,
        quantization="Q8_0",
    ),
)
SMALL_NATIVE = replace(SMALL, name="smollm2-1.7b-native", template_file="tools.gotmpl")
MEDIUM = Model(
    "smollm3-3b",
    Weights(
        repo="HuggingFaceTB/SmolLM3-3B",
        revision="fcdab600285a1a9288ed2b08a38e2499bb9cca79",
        gigabytes=6.2,
        quantization="Q4_0",
        files=("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
    ),
    template_file="smollm3.gotmpl",
)
MODELS = {"tiny": TINY, "small": SMALL, "small-native": SMALL_NATIVE, "medium": MEDIUM}


def ensure_model(host: str, model: Model) -> str:
    """Import `model` into the Ollama at `host` unless it is there, and return its name."""
    try:
        with ollama.Client(host) as client:
            if not _is_current(client, model):
                with locked(model.weights.name):
                    if not _is_current(client, model):
                        _create(client, model)
    except OLLAMA_ERRORS as error:
        raise SetupError(
            f"Could not import {model.name} into the Ollama at {host} ({reason(error)}). "
            f"Check that it is running and that {cache_dir()} has free space."
        ) from error
    return model.name


def load(host: str, name: str) -> None:
    """Have the Ollama at `host` load a model with the usual window, and show a clock."""
    clock = Bar(desc=f"Loading {name}", bar_format="{desc}: {elapsed}")
    with clock, ollama.Client(host) as client, ThreadPoolExecutor(1) as pool:
        loading = pool.submit(client.generate, name, options={"num_ctx": MAX_WINDOW})
        while not wait([loading], timeout=1).done:  # A failure is for the model's user to explain.
            clock.update()


def has_model(client: ollama.Client, name: str) -> bool:
    return any(entry.model in (name, f"{name}:latest") for entry in client.list().models)


def _is_current(client: ollama.Client, model: Model) -> bool:
    return has_model(client, model.name) and client.show(model.name).template == model.template


def _create(client: ollama.Client, model: Model) -> None:
    """Make `model` from weights that the server already has, else from Hugging Face."""
    for other in MODELS.values():
        if other.weights == model.weights and has_model(client, other.name):
            client.create(
                model.name, from_=other.name, template=model.template, parameters=PARAMETERS
            )
            return
    with converted(model.weights) as gguf:
        say(f"Adding {model.name} to Ollama.")
        files = {"model.gguf": client.create_blob(gguf)}
        client.create(model.name, files=files, template=model.template, parameters=PARAMETERS)
