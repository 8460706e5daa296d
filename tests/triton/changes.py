"""What operators do to a repository."""

from contextlib import contextmanager

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from dropweights.release.binding import bind
from dropweights.release.masks import draw_masks
from dropweights.release.writer import write_release
from tests.release.test_releases import holding


@contextmanager
def editing_config(model_folder):
    path = model_folder / "config.pbtxt"
    config = text_format.Parse(path.read_text(), ModelConfig())
    yield config
    path.write_text(text_format.MessageToString(config))


def write_redrawn(release, repository, passes):
    """The same weights under other masks, as the next version in `repository`."""
    manifest = release.manifest.model_copy(update={"passes": passes, "mask_seed": 99})
    masks = draw_masks(manifest.masked_layers, passes, 99)
    return write_release(
        repository, manifest, holding(release, bind(release.graph("model.onnx"), masks))
    )
