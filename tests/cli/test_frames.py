from dropweights.cli.frames import answer_frames
from dropweights.errors import OverloadedError
from dropweights.imaging.sources import FrameOf
from dropweights.limits import DEFAULT_LIMITS
from tests.series import shapes_volume, write_nifti


def test_frames_go_one_by_one_if_the_server_has_no_room_for_their_file(tmp_path):
    def whole(series):
        raise OverloadedError("the server is full")

    path = write_nifti(tmp_path / "a.nii", shapes_volume(["disc"] * 2))
    frames = [FrameOf(path, 0), FrameOf(path, 1)]
    assert list(answer_frames(iter, whole, DEFAULT_LIMITS, frames)) == frames
