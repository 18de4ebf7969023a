"""Writes a fuzzer's first inputs, and a dictionary of their words: seeds.py NAME FOLDER"""

import io
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch.export import Dim

ROOT = Path(__file__).resolve().parents[2]


def graph():
    for path in ROOT.glob("tests/**/*_test.cpp"):
        for text in re.findall(r'"\(?\s*(graph\(.*?\})\s*\)?"', path.read_text(), re.DOTALL):
            yield text.encode()


def config():
    for text in re.findall(r"```json\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL):
        yield text.encode()
    yield b'\xef\xbb\xbf{/* all */ "min_sqnr": 2.5, "max_onednn_kernels": null, "precision": "int8"}'


def shape():
    yield from (b"1x3x224x224", b"1X128:int64", b"0x7:bf16", b"999999999:Float8_e5m2")


def numpy():
    for array in (np.ones((2, 3), np.float32), np.asfortranarray(np.ones((2, 2), np.int16)), np.array(True)):
        for write in (np.save, np.savez, np.savez_compressed):
            write(stream := io.BytesIO(), array)
            yield stream.getvalue()


def program():
    bodies = [
        "%y = fused(%x) (%a) { return relu(conv(%a, f32[4, 4, 3, 3]#0, f32[4]#1)) } return tanh(%y)",
        "return linear(conv(%x, f32[4, 1, 3, 3]#2, groups=4), f32[4, 4]#3), f32[0, 4]#7",
        "return linear(quantize(%x, scale=0.5, zero_point=3), dequantize(i8[4, 4]#4, f32[4, 1]#5), f32[4]#1)",
        "%w = dequantize(i8[4, 4, 3, 3]#6, f32[]{0.5}) return conv(%x, %w, transposed=true, groups=2), %w",
    ]
    for body in bodies:
        yield b"\x01\x01\x10--" + f"version 1 graph(%x: f32[?, 4, ?, 4]) {{ {body} }}".encode()
    for text in graph():
        yield b"\x01\x00\x01\x02\x03" + text


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, torch.nn.Linear(2, 2)
        self.register_buffer("count", torch.zeros(1), persistent=False)

    def forward(self, *arguments):
        return self.function(self, *arguments)


def compact(text):
    """Without what the reader does not look at, which would soak up the mutations."""

    def keep(entries):
        unread = ("requires_grad", "torch_fn", "is_hop_single_tensor_return", "kind", "sym_bool_values")
        return {key: value[-60:] if key == "stack_trace" else value for key, value in entries if key not in unread}

    return json.dumps(json.loads(text, object_pairs_hook=keep), separators=(",", ":")).encode()


def pt2():
    x, free = torch.ones(4, 2), Dim("free", min=3, max=9)
    cases = [
        (lambda m, x: m.layer(x).chunk(2, 1), (x,), ({0: free},)),
        (
            lambda m, d, k: {"a": d["p"] + m.count.add_(k), "b": [None]},
            ({"p": x}, 3),
            ({"p": {0: 2 * Dim("h")}}, None),
        ),
        (lambda m, x: x.view(x.size(0) // 2, -1)[:, torch.tensor([0])], (x,), ({0: Dim.AUTO},)),
        (lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), (x,), None),
        (lambda m, x: torch.while_loop(lambda y: y.sum() < 9, lambda y: (y * 2,), (x,)), (x,), None),
        (lambda m, x: torch.full([x.nonzero().size(0)], True).to(torch.float64), (x,), None),
    ]
    for number, (function, inputs, shapes) in enumerate(cases):
        exported = torch.export.export(Function(function), inputs, dynamic_shapes=shapes and (shapes,))
        torch.export.save(exported.run_decompositions() if number == 1 else exported, stream := io.BytesIO())
        with zipfile.ZipFile(stream) as archive:
            ends = "model.json", "weights_config.json", "constants_config.json"
            names = [next(name for name in archive.namelist() if name.endswith(end)) for end in ends]
            yield b"\0".join(compact(archive.read(name)) for name in names)


def request():
    for datatype, data in [
        ("FP16", [1.5, -2]),
        ("INT8", [[1], [2]]),
        ("BOOL", [True, False]),
        ("UINT64", [0, 2**63]),
    ]:
        plain = {"name": "x", "shape": [2, 1], "datatype": datatype, "data": data}
        yield (
            b"\0" + json.dumps({"id": "a", "inputs": [plain], "parameters": {"binary_data_output": True}}).encode()
        )
        binary = {"name": "y", "shape": [1], "datatype": "BF16", "parameters": {"binary_data_size": 2}}
        outputs = [{"name": "y"}, {"name": "x", "parameters": {"binary_data": False}}]
        text = json.dumps({"inputs": [plain, binary], "outputs": outputs}).encode()
        yield b"%d\0%s\x80\x7f" % (len(text), text)


if __name__ == "__main__":
    sources = {source.__name__: source for source in (graph, config, shape, numpy, program, pt2, request)}
    seeds, folder = list(sources[sys.argv[1]]()), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
    words = {word.decode() for seed in seeds for word in re.findall(rb"[A-Za-z_][\w.:]{1,40}", seed)}
    words |= {"9223372036854775807", "-9223372036854775808", "2147483648", "-1"}
    folder.with_suffix(".dict").write_text("".join(f'"{word}"\n' for word in sorted(words)))
