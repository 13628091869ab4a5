"""Store what the publishers' own code gives for a photo and some texts, for the tests to match.

pip install torch torchvision timm transformers sentence-transformers matplotlib
python scripts/write_publishers_embeddings.py
"""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from matplotlib import cbook
from PIL import Image
from sentence_transformers import SentenceTransformer

TEXTS = ["Where is my parcel?", "Ça coûte 12 € — ok", "very " * 300 + "long"]


def main() -> None:
    with Image.open(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))) as image:
        photo = image.crop((0, 0, 512, 512))
    arrays = {"texts": np.array(TEXTS)}
    with torch.no_grad():
        for name in ("facebook/dinov2-small", "google/vit-base-patch16-224"):
            processor = transformers.AutoImageProcessor.from_pretrained(name)
            inputs = processor(photo, return_tensors="pt")
            outputs = transformers.AutoModel.from_pretrained(name)(**inputs)
            arrays[name] = outputs.last_hidden_state[:, 0].numpy()
        for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
            model = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
            prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            arrays[name] = model(prepare(photo)[None]).numpy()
    name = "sentence-transformers/all-MiniLM-L6-v2"
    arrays[name] = SentenceTransformer(name).encode(TEXTS)
    path = Path(__file__).parents[1] / "tests" / "zoo" / "publishers_embeddings.npz"
    np.savez_compressed(path, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
