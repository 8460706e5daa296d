"""What operators do to a repository."""

from contextlib import closing, contextmanager

import onnx
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from dropweights.backends.triton import TritonBackend
from dropweights.release.backend_check import BackendCheck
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


def miscompute(release_folder):
    """The right fingerprint on wrong arithmetic, as from a faulty GPU or a lowered precision."""
    model = onnx.load(path := release_folder / "bound.onnx", load_external_data=False)
    for node in model.graph.node:
        if node.op_type == "Relu":
            node.op_type = "Abs"
    path.write_bytes(model.SerializeToString())


@contextmanager
def backend_for(release, address, **options):
    """A backend that has had its first verdict on each replica, and can answer."""
    name, version = release.manifest.name, release.manifest.version
    with closing(TritonBackend(address, name, version, BackendCheck(release), **options)) as it:
        it.check_ready()
        yield it
