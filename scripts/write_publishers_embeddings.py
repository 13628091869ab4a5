"""Store what the publishers' own code gives for photos and texts, for the tests to match.

pip install torch torchvision timm transformers sentence-transformers matplotlib
PYTHONPATH=tests python scripts/write_publishers_embeddings.py
"""

import importlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from matplotlib import cbook
from PIL import Image
from sentence_transformers import SentenceTransformer

TEXTS = [
    "Where is my parcel?",
    "Ça coûte 12 € — ok",
    "very " * 300 + "long",
    "",
    "A [PAD] or <pad> or [SEP] in a text, and at its end: <pad> [PAD]",
    "  我的包裹在哪里？ Wo ist\tmein PAKET?\n",
    " ".join(f"item {number}," for number in range(300)),
]
PROMPTS = {
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "sentence-transformers/all-mpnet-base-v2": None,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": None,
    "distilbert/distilbert-base-uncased": None,
    "intfloat/e5-small-v2": "query: ",
}


def from_transformers(name: str, photos: list[Image.Image]) -> Any:
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    model = transformers.AutoModel.from_pretrained(name)
    outputs = model(**processor(photos, return_tensors="pt"))
    if model.config.model_type == "resnet":
        return outputs.pooler_output.flatten(1).numpy()
    return outputs.last_hidden_state[:, 0].numpy()


def from_timm(name: str, photos: list[Image.Image]) -> Any:
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(torch.stack([prepare(photo) for photo in photos])).numpy()


def of_variants() -> dict[str, Any]:
    """Returns the embeddings of the tests' small models, each of which changes a setting."""
    model_folders = importlib.import_module("model_folders")
    arrays = {}
    for variant, (kind, changes) in model_folders.VARIANTS.items():
        inputs = model_folders.inputs_of(variant)
        with tempfile.TemporaryDirectory() as folder:
            model_folders.write_model(Path(folder), kind, changes)
            if kind in model_folders.TEXT_MODELS:
                arrays[variant] = SentenceTransformer(folder).encode(inputs)
            elif kind == "timm":
                arrays[variant] = from_timm(f"local-dir:{folder}", [*map(Image.fromarray, inputs)])
            else:
                arrays[variant] = from_transformers(folder, [*map(Image.fromarray, inputs)])
    return arrays


def main() -> None:
    torch.set_grad_enabled(False)
    with Image.open(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))) as image:
        photos = [image.crop((0, 0, 512, 512)), image.crop((240, 160, 272, 192)), image.copy()]
    arrays = {"texts": np.array(TEXTS), **of_variants()}
    for name in ("facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50"):
        arrays[name] = from_transformers(name, photos)
    for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
        arrays[name] = from_timm(f"hf_hub:{name}", photos)
    for name, prompt in PROMPTS.items():
        arrays[name] = SentenceTransformer(name).encode(TEXTS, prompt=prompt)
    path = Path(__file__).parents[1] / "tests" / "zoo" / "publishers_embeddings.npz"
    np.savez_compressed(path, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
