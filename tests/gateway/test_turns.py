"""One series' turn in the pipeline, in this process and with a made-up model."""

from dataclasses import replace

import pytest
from prometheus_client import CollectorRegistry
from pydicom import uid
from pydicom.encaps import encapsulate

from dropweights.gateway.answering import Answering
from dropweights.gateway.metrics import GatewayMetrics
from dropweights.gateway.models import Served
from dropweights.gateway.pipeline import Pipeline
from dropweights.gateway.schedule import Schedule
from dropweights.gateway.settings import GatewaySettings
from dropweights.gateway.spool import Spool
from dropweights.imaging.eligibility import Eligibility
from tests.dicom_results.answers import ACCEPTED
from tests.gateway.studies import mr_series, saved

KEY = "0" * 32


class Demonstration:
    def served(self):
        rules = Eligibility(modalities=["MR"])
        return Served("brain", 3, ACCEPTED.release, "classification", False, True, rules, {})

    def predict(self, *_):
        return replace(ACCEPTED, certificate=replace(ACCEPTED.certificate, demonstration=True))


class OneTurn(Schedule):
    def take(self):
        key = super().take()
        self.close()
        return key


@pytest.fixture
def own_spool(tmp_path):
    with Spool.owned(tmp_path / "spool") as opened:
        yield opened


def take_turn(spool, output, **given):
    settings = GatewaySettings(model="brain", spool=spool.root, output=output, **given)
    metrics, schedule = GatewayMetrics(CollectorRegistry()), OneTurn(1)
    schedule.arrived(KEY, 0)
    answering = Answering(settings, spool, Demonstration(), metrics)
    Pipeline(settings, spool, schedule, answering, metrics).work()


@pytest.mark.parametrize(("modality", "kept"), [("US", set()), ("MR", {KEY})])
def test_a_video_fails_only_if_the_model_is_meant_for_it(own_spool, tmp_path, modality, kept):
    (video,) = mr_series(1, 1, Modality=modality)
    video.file_meta.TransferSyntaxUID, video.PixelData = uid.MPEG4HP41, encapsulate([bytes(64)])
    saved([video], own_spool.folder(KEY) / "images")
    take_turn(own_spool, tmp_path / "out", allow_demonstration=True, keep_hours=0)
    assert own_spool.listed() == own_spool.listed("failed") == kept


def test_the_unsent_results_of_a_demonstration_need_its_flag_too(own_spool, tmp_path):
    saved(mr_series(1, 1), own_spool.folder(KEY) / "images")
    (blocked := tmp_path / "file").touch()
    take_turn(own_spool, blocked, allow_demonstration=True)

    take_turn(own_spool, output := tmp_path / "out")
    assert not output.exists()
    assert "--allow-demonstration" in own_spool.failure(KEY)[1]

    take_turn(own_spool, output, allow_demonstration=True)
    assert len(list(output.iterdir())) == 2
