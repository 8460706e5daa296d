"""`helm test`: every model answers for a made-up image, by the way that callers come."""

import os
from pathlib import Path

import numpy as np

from dropweights import Client

folder = Path(os.environ["CREDENTIALS"])
files = {"ca": folder / "ca.crt", "cert": folder / "tls.crt", "key": folder / "tls.key"}
present = {option: path for option, path in files.items() if path.exists()}
token = (folder / "token").read_text().strip()
image = np.random.default_rng(0).integers(256, size=(128, 128), dtype=np.uint8)

with Client(os.environ["SERVER"], token=token, **present) as client:
    for model in client.models():
        answer = client.predict(model.name, image, request_id="helm-test")
        print(f"{answer.model} v{answer.version} answers: {answer.decision}")
