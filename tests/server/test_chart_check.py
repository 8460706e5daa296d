import runpy
from pathlib import Path

from tests.server.rig import embedded

CHECK = Path(__file__).parents[2] / "helm" / "dropweights" / "files" / "check.py"


def test_helm_test_passes_on_the_bundled_releases(tmp_path, monkeypatch, capsys):
    (tmp_path / "token").write_text("unused")
    monkeypatch.setenv("CREDENTIALS", str(tmp_path))
    with embedded() as server:
        monkeypatch.setenv("SERVER", server.address)
        runpy.run_path(str(CHECK))
    answered = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert answered == ["brain-mri", "hippocampus", "nuclei"]
