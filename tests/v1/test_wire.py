import json
from dataclasses import replace

import numpy as np
from pydantic_core import to_json

from dropweights.prediction import Segmentation, Volume
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1.wire import from_response, to_response


def test_a_series_answer_survives_the_wire(predictor, images):
    first, second = predictor.predict_many(images[:2])
    random = np.random.default_rng(0)
    mask = random.integers(0, 3, (4, 5, 6), dtype=np.uint8)
    maps = {"probability": random.random((3, 4, 5, 6)), "epistemic": random.random((4, 5, 6))}
    sent = replace(
        first,
        series="",
        slices=[first, second],
        volumes_ml={"ring": Volume(1.5, 0.0, 2.0), "square": Volume(3.0)},
        segmentation=Segmentation(mask, maps, 0.25, random.random((4, 4))),
    )
    got = from_response(pb.PredictResponse.FromString(to_response(sent, "").SerializeToString()))

    assert replace(got, segmentation=None) == replace(sent, segmentation=None)
    assert np.array_equal(got.segmentation.mask, mask)
    assert np.array_equal(got.segmentation.affine, sent.segmentation.affine)
    for name, values in maps.items():
        np.testing.assert_allclose(got.segmentation.maps[name], values, atol=1e-5)
    form = json.loads(to_json(got.json_form()))
    assert form["volumes_ml"]["ring"] == {"value": 1.5, "low": 0.0, "high": 2.0}
    assert [each["label"] for each in form["slices"]] == [first.label, second.label]
    assert (form["depth"], form["height"], form["width"]) == mask.shape
    assert not {"series", "slices", "volumes_ml"} & first.json_form().keys()
