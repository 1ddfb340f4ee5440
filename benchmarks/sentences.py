"""Real sentence embeddings: the standard library's docstrings, by all-MiniLM-L6-v2.

The model (Apache 2.0, from sentence-transformers, in Xenova's ONNX export) is fetched from the
Hugging Face hub. Embedding takes a minute or two, so the result is kept in pytest's cache folder.
"""

import ast
import functools
import re
import sysconfig
from pathlib import Path

import numpy as np
from workloads import load

MODEL = "Xenova/all-MiniLM-L6-v2"
COUNT, BATCH = 15_000, 64
KEPT = Path(__file__).parents[1] / ".pytest_cache" / "sentences.npy"


def _texts():
    documented = ast.Module, ast.ClassDef, ast.FunctionDef
    root, found = Path(sysconfig.get_path("stdlib")), []
    for path in sorted(root.rglob("*.py")):
        if not {"site-packages", "test", "tests", "lib2to3"} & set(path.relative_to(root).parts):
            nodes = (n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, documented))
            for text in filter(None, map(ast.get_docstring, nodes)):
                found += re.split(r"(?<=\.) ", " ".join(text.split()))
    return [text for text in found if len(text) > 15][:COUNT]


def _embedded(texts):
    fetch = functools.partial(load("huggingface_hub.hf_hub_download"), MODEL)
    tokenizer = load("tokenizers.Tokenizer").from_file(fetch("tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = load("tokenizers.Truncation")(max_length=64), None
    tokenizer = tokenizer.compile()
    model, parts = load("onnxruntime.InferenceSession")(fetch("onnx/model.onnx")), []
    for start in range(0, len(texts), BATCH):
        tokens = [list(tokenizer.encode(text).ids) for text in texts[start : start + BATCH]]
        ids = np.array([own + [0] * (max(map(len, tokens)) - len(own)) for own in tokens], np.int64)
        mask = (ids > 0).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        parts.append((model.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1))
    sums = np.concatenate(parts)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype("f4")


def sentences(n, _d):
    if not KEPT.exists():
        KEPT.parent.mkdir(exist_ok=True)
        embedded = _embedded(sorted(_texts(), key=len))  # batches of one length need no padding
        np.save(KEPT, np.random.default_rng(0).permutation(embedded))
    return np.load(KEPT)[:n]
