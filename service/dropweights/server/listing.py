"""What a server tells callers of its models, over either transport."""

from dropweights.engine.core import Engine
from dropweights.server.settings import Settings
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1 import wire


def list_models(engine: Engine, settings: Settings) -> pb.ListModelsResponse:
    listing = pb.ListModelsResponse(
        max_image_bytes=settings.max_bytes,
        max_series_bytes=engine.admission.max_series_bytes,
        max_voxels=settings.max_voxels,
        max_slices=settings.max_slices,
    )
    for served in engine.models:
        manifest = served.release.manifest
        listing.models.add(
            name=served.name,
            version=served.number,
            versions=engine.models.versions(served.name),
            task=manifest.task.kind,
            classes=manifest.classes,
            reads_volumes=manifest.reads_volumes,
            members=manifest.members,
            passes=manifest.passes,
            modalities=manifest.modalities,
            certificate=wire.to_certificate(manifest.summary()),
            release=served.release.hash,
            eligibility=manifest.eligibility.model_dump_json(),
            class_codes={
                name: pb.Code(**code.model_dump()) for name, code in manifest.class_codes.items()
            },
        )
    return listing
