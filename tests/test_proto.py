import subprocess

from tests.generated import GENERATOR, generate
from tests.requirements import ROOT, missing, need_program


def test_the_generated_code_is_current(tmp_path):
    if not GENERATOR.exists():
        missing("needs the oldest supported gRPC tools; run `make install-floors`")
    generate(tmp_path)
    fresh = sorted(tmp_path.rglob("*.py*"))
    assert len(fresh) == 4
    for path in fresh:
        stored = ROOT / "service" / path.relative_to(tmp_path)
        assert stored.read_text() == path.read_text(), "run `make proto`"


def test_buf_finds_nothing():
    done = subprocess.run([need_program("buf"), "lint"], cwd=ROOT / "proto", capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")
