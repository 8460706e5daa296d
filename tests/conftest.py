import pytest
from hypothesis import settings

import dropweights  # noqa: F401  (Before any test imports ONNX Runtime, to turn its telemetry off.)
from tests import cells as cell_data
from tests import findings as finding_data
from tests import organs as organ_data
from tests.serving import serving
from tests.shapes import RECIPE, write_shapes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), {"train": 600, "test": 90})


@pytest.fixture(scope="session")
def recipe_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "shapes.toml"
    path.write_text(RECIPE)
    return path


@pytest.fixture(scope="session")
def run_folder(shapes, recipe_file, tmp_path_factory):
    from dropweights.datasets.examples import read_examples
    from dropweights_export.recipes.schema import load_recipe
    from dropweights_export.training.loop import train

    folder = tmp_path_factory.mktemp("run")
    train(load_recipe(recipe_file), shapes, read_examples(shapes), folder)
    return folder


@pytest.fixture(scope="session")
def repository(run_folder, tmp_path_factory):
    """A repository with version 1 of `shapes`. Copy it before changing it."""
    from dropweights_export.run_export import export

    folder = tmp_path_factory.mktemp("repository")
    export(run_folder, folder)
    return folder


@pytest.fixture(scope="session")
def predictor(repository):
    from dropweights import Predictor

    return Predictor("shapes", repository=repository)


@pytest.fixture(scope="session")
def images(shapes):
    """Forty paths, of every class."""
    return sorted(shapes.glob("*/*.png"), key=lambda path: path.name)[-40:]


@pytest.fixture(scope="session")
def server(repository):
    with serving("--repository", repository) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    from dropweights import Client

    with Client(server.address) as connected:
        yield connected


@pytest.fixture(scope="session")
def cells(tmp_path_factory):
    return cell_data.write_cells(tmp_path_factory.mktemp("cells"), {"train": 160, "test": 20})


@pytest.fixture(scope="session")
def cells_repository(cells, tmp_path_factory):
    """A repository with version 1 of the three-class segmentation `cells`."""
    return trained_segmenter(cell_data.RECIPE, cells, tmp_path_factory.mktemp("segmentation"))


def trained_segmenter(recipe, data, folder):
    from dropweights.datasets.examples import read_examples
    from dropweights_export.recipes.schema import load_recipe
    from dropweights_export.run_export import export
    from dropweights_export.training.loop import train

    (folder / "recipe.toml").write_text(recipe)
    examples = read_examples(data, task="segmentation")
    train(load_recipe(folder / "recipe.toml"), data, examples, folder / "run")
    export(folder / "run", folder / "repository")
    return folder / "repository"


@pytest.fixture(scope="session")
def segmenter(cells_repository):
    from dropweights import Predictor

    return Predictor("cells", repository=cells_repository)


@pytest.fixture(scope="session")
def organs(tmp_path_factory):
    return organ_data.write_organs(tmp_path_factory.mktemp("organs"), {"train": 110, "test": 30})


@pytest.fixture(scope="session")
def organs_repository(organs, tmp_path_factory):
    """A repository with version 1 of the three-class 3D segmentation `organs`."""
    return trained_segmenter(organ_data.RECIPE, organs, tmp_path_factory.mktemp("volumes"))


@pytest.fixture(scope="session")
def volume_segmenter(organs_repository):
    from dropweights import Predictor

    return Predictor("organs", repository=organs_repository)


@pytest.fixture(scope="session")
def findings(tmp_path_factory):
    counts = {"train": 200, "calibration": 200, "test": 100}
    return finding_data.write_findings(tmp_path_factory.mktemp("findings"), counts)


@pytest.fixture(scope="session")
def findings_network(findings):
    return finding_data.sigmoid_network(findings)


@pytest.fixture(scope="session")
def findings_repository(findings, findings_network, tmp_path_factory):
    """A repository with version 1 of the multi-label model `findings`."""
    from dropweights_export import export_network

    folder = tmp_path_factory.mktemp("multi-label")
    export_network(
        findings_network,
        folder,
        name="findings",
        task="multi-label",
        classes=finding_data.FINDINGS,
        size=finding_data.SIZE,
        mean=0,
        std=1,
        trained_on=(findings, "train"),
        held_out=(findings, "calibration"),
    )
    return folder
