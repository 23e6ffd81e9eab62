"""Runs a recipe of docs/onnx-and-pytorch.md on real models: check.py ONNX|PyTorch PJRT.

The command's results, on inputs that the recipe has not seen, must be those of onnxruntime or of PyTorch.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

SECTION, PJRT = sys.argv[1], Path(sys.argv[2]).resolve()
PAGE = (Path(__file__).parents[2] / "docs/onnx-and-pytorch.md").read_text()
RECIPE = re.search(rf"## From {SECTION}.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
RESNET, RANDOM = "resnet18.a1_in1k", np.random.default_rng(23)
torch.manual_seed(23)


def sentences(batch, length, dtype):
    mask = np.arange(length) < RANDOM.integers(2, length + 1, (batch, 1))
    arrays = [RANDOM.integers(1000, 30000, mask.shape) * mask, mask, np.zeros(mask.shape)]
    return dict(zip(["input_ids", "attention_mask", "token_type_ids"], [each.astype(dtype) for each in arrays]))


def pjrt(*arguments):
    command = [PJRT, "run", *arguments, "--plugin", "cpu", "--install"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def compare(name, variables, inputs, expected):
    exec(RECIPE, variables)  # noqa: S102
    for index, array in enumerate(inputs.values()):
        np.save(f"{index}.npy", array)
    flags = [f"--input=inputs/{key}={index}.npy" for index, key in enumerate(inputs)]
    ran = pjrt("model.jax", "--weights", "model.safetensors", *flags, "--output-dir", name)
    assert ran.returncode == 0, ran.stderr
    assert len(list(Path(name).iterdir())) == len(expected)
    for key, theirs in enumerate(expected):
        ours = np.load(f"{name}/{key}.npy")
        np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)
        print(f"{name}, result {key}: within {np.abs(ours - theirs).max():.1e}")


def assert_is_sent_to_the_recipes(file):
    for flags in [[], ["--weights", "model.safetensors"]]:
        ran = pjrt(file, *flags)
        assert ran.returncode == 1 and "docs/onnx-and-pytorch.md" in ran.stderr, ran.stderr


def images():
    return RANDOM.standard_normal((2, 3, 224, 224), np.float32)


def from_onnx():
    onnxruntime.disable_telemetry_events()
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    cases = [(f"minilm_{size[0]}", minilm, partial(sentences, *size, np.int64)) for size in [(1, 7), (4, 32), (16, 64)]]
    layer = torch.nn.Sequential(torch.nn.GELU(), torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True))
    for name, module, draw in [
        ("resnet", timm.create_model(RESNET, pretrained=True), lambda: {"x": images()}),
        ("layer", layer, lambda: {"x": RANDOM.standard_normal((2, 5, 32), np.float32)}),
    ]:
        # The older exporter and the newer.
        for opset in [17, 20]:
            path, options = f"{name}_{opset}.onnx", {"opset_version": opset, "dynamo": opset == 20, "verbose": False}
            torch.onnx.export(module.eval(), (torch.from_numpy(draw()["x"]),), path, input_names=["x"], **options)
            cases.append((f"{name}_{opset}", path, draw))
    for name, path, draw in cases:
        session, inputs = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), draw()
        expected = session.run(sorted(each.name for each in session.get_outputs()), inputs)
        compare(name, {"path": path, "sample": draw()}, inputs, expected)
        assert_is_sent_to_the_recipes(path)


def from_pytorch():
    resnet = timm.create_model(RESNET, pretrained=True)
    minilm = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", return_dict=False)
    torch.save(resnet.state_dict(), "resnet.pt")
    for name, module, draw in [
        ("resnet", resnet, lambda: (images(),)),
        ("minilm", minilm, lambda: tuple(sentences(4, 32, np.int32).values())),
    ]:
        inputs = draw()
        with torch.no_grad():
            results = module.eval()(*map(torch.from_numpy, inputs))
        expected = [each.numpy() for each in (results if isinstance(results, tuple) else [results])]
        compare(name, {"module": module, "sample": draw()}, dict(enumerate(inputs)), expected)
    assert_is_sent_to_the_recipes("resnet.pt")


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    {"ONNX": from_onnx, "PyTorch": from_pytorch}[SECTION]()
