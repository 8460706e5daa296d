"""`helm test`: every model answers for a made-up image or volume, by the way that callers come."""

import os
from pathlib import Path

import nibabel
import numpy as np

from dropweights import Client

folder = Path(os.environ["CREDENTIALS"])
files = {"ca": folder / "ca.crt", "cert": folder / "tls.crt", "key": folder / "tls.key"}
present = {option: path for option, path in files.items() if path.exists()}
token = (folder / "token").read_text().strip()
noise = np.random.default_rng(0)
image = noise.integers(256, size=(128, 128), dtype=np.uint8)
nifti = nibabel.Nifti1Image(noise.integers(256, size=(32, 32, 32), dtype=np.uint8), np.eye(4))

with Client(os.environ["SERVER"], token=token, **present) as client:
    for model in client.models():
        scan = nifti.to_bytes() if model.reads_volumes else image
        answer = client.predict(model.name, scan, request_id="helm-test")
        print(f"{answer.model} v{answer.version} answers: {answer.decision}")
