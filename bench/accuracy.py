"""What int8 costs in accuracy, on real data and trained weights. Calibration and evaluation never share data."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from bench import digits, zoo
from bench.command import tracefold
from bench.int8_engines import quantize_onnx, quantize_ours
from bench.networks.network import FirstOutput, Inputs

# Photographs that scikit-image ships. Its documentation credits each.
CALIBRATION_PHOTOS = ("astronaut", "coffee", "immunohistochemistry", "camera", "grass")
EVALUATION_PHOTOS = ("chelsea", "rocket", "hubble_deep_field", "retina", "coins", "brick")


def report_digits(folder: Path) -> None:
    torch.manual_seed(0)
    training, (images, labels) = digits.load()
    model = digits.train(digits.Network(), training, epochs=30, rate=1e-2)
    aware = digits.with_fake_quantizes(model, training)
    calls = [(batch,) for batch in training[0][:256].split(32)]
    calibrated = quantize_ours(zoo.save_trace(model, calls[0], folder / "digits.pt"), folder / "out.pt", calls)
    tracefold(
        "optimize",
        zoo.save_trace(aware, calls[0], folder / "aware.pt"),
        "-o",
        folder / "out.pt",
        "--precision",
        "int8",
    )
    versions = {
        "float": model,
        "calibrated int8": calibrated,
        "fake-quantized": aware,
        "its int8": torch.jit.load(folder / "out.pt"),
    }
    scores = (
        f"{name} {(version(images).argmax(1) == labels).float().mean():.2%}" for name, version in versions.items()
    )
    print(f"digits, accuracy on {len(labels)} images:", ", ".join(scores), flush=True)


def crops(photos: tuple[str, ...], count: int) -> list[Inputs]:
    import skimage.data
    from torchvision import transforms

    torch.manual_seed(0)
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    crop = transforms.RandomResizedCrop(224, scale=(0.15, 1))
    images = [transforms.functional.to_tensor(getattr(skimage.data, name)()).expand(3, -1, -1) for name in photos]
    return [(normalize(crop(images[i % len(images)]))[None],) for i in range(count)]


def report_resnet(name: str, folder: Path) -> None:
    import onnxruntime

    model = zoo.pretrained(name)
    calibration, evaluation = crops(CALIBRATION_PHOTOS, 40), crops(EVALUATION_PHOTOS, 300)
    source = zoo.save_trace(model, calibration[0], folder / "resnet.pt")
    torch.onnx.export(model, calibration[0], folder / "float.onnx", dynamo=False, input_names=["x"])
    session = onnxruntime.InferenceSession(quantize_onnx(folder / "float.onnx", folder / "int8.onnx", calibration))
    versions: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "tracefold": quantize_ours(source, folder / "out.pt", calibration),
        "ONNX Runtime": lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0]),
    }
    with torch.no_grad():
        expected = torch.cat([model(*call) for call in evaluation])
    for engine, version in versions.items():
        scores = torch.cat([version(*call) for call in evaluation])
        agreement = (scores.argmax(1) == expected.argmax(1)).float().mean()
        sqnr = 20 * torch.log10(expected.norm() / (scores - expected).norm())
        print(
            f"{name}, {engine}: top-1 agreement {agreement:.1%} on {len(scores)} crops, {sqnr:.1f} dB", flush=True
        )
    share = (folder / "out.pt").stat().st_size / source.stat().st_size
    print(f"{name}: the int8 file is {share:.3f} of the float one")


def report_minilm(folder: Path) -> None:
    import sklearn.datasets
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = FirstOutput(transformers.AutoModel.from_pretrained(name)).eval()
    loaders = (sklearn.datasets.load_digits, sklearn.datasets.load_iris, sklearn.datasets.load_breast_cancer)
    text = " ".join(" ".join(loader().DESCR.split()) for loader in loaders)
    sentences = [sentence for sentence in text.split(". ") if 8 <= len(sentence.split()) <= 40]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    ids, mask = tokens["input_ids"], tokens["attention_mask"]
    first = (ids[:2], mask[:2])
    ours = quantize_ours(zoo.save_trace(model, first, folder / "minilm.pt"), folder / "out.pt", [first])
    embeddings = [(version(ids[2:], mask[2:]) * mask[2:, :, None]).sum(1) for version in (model, ours)]
    cosines = torch.cosine_similarity(*embeddings)
    print(f"MiniLM: mean cosine {cosines.mean():.4f}, least {cosines.min():.4f}, on {len(cosines)} sentences")


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        report_digits(Path(name))
        report_minilm(Path(name))
        for resnet in ("resnet18.a1_in1k", "resnet50.a1_in1k"):
            report_resnet(resnet, Path(name))


if __name__ == "__main__":
    main()
